"""The doctor's checks of tables, streams and Lambda."""

import os
from collections.abc import Iterator
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from farebox.catalog.schema import Provider
from farebox.operations.aws import aws_client, aws_session
from farebox.operations.doctor.checks import Finding, attempt, judged

Description = dict[str, Any]

_REDEPLOY = "Restore the setting that template.yaml gives it."
_AMPLE_CONCURRENCY = 100


def function_variables(function: str) -> dict[str, str]:
    configuration = aws_client("lambda").get_function_configuration(FunctionName=function)
    return dict(configuration.get("Environment", {}).get("Variables", {}))


def check_bedrock(check: str, provider: Provider, parameters: dict[str, str] | None) -> Iterator[Finding]:
    """`parameters` are the stack's, if there is one. Only a real call shows that AWS has opened a model."""
    if parameters is not None:
        well = f"none is needed: the gateway's role may call Bedrock in {provider.region}"
        fix = "Deploy with the parameter Bedrock=enabled."
        yield judged(
            check, parameters.get("Bedrock") == "enabled", well, "the gateway's role may not call Bedrock", fix
        )
    elif os.environ.get("FAREBOX_STACK") == "local":
        yield Finding(check, "skipped", "`dev` signs with any AWS keys that were in its environment when it started")
    else:
        credentials = aws_session().get_credentials()
        well = f"none is needed: this shell has AWS credentials to sign with for {provider.region}"
        yield judged(check, credentials, well, "there are no AWS credentials", "Set AWS_PROFILE, or access keys.")


def check_table(label: str, name: str, expected: Description, settler: str | None, is_local: bool) -> Iterator[Finding]:
    """`expected` is the table's properties in the template, and `settler` the settlement function, if known."""
    try:
        table = aws_client("dynamodb").describe_table(TableName=name)["Table"]
    except (BotoCoreError, ClientError) as error:
        fix = "Check the region, the credentials and the table's name; restore the table if it is gone."
        yield Finding(f"{label} table", "failure", f"{name} cannot be read: {error}", fix)
        return
    status = table["TableStatus"]
    yield judged(
        f"{label} table",
        status in ("ACTIVE", "UPDATING"),
        name,
        f"{name} is {status}",
        "See why in DynamoDB's console.",
    )
    keys = " and ".join(key["AttributeName"] for key in expected["KeySchema"])
    is_same = table["KeySchema"] == expected["KeySchema"]
    yield judged(f"{label} keys", is_same, keys, f"they are not {keys}", f"Name Farebox's {label} table.")
    indexes = {index["IndexName"]: index for index in table.get("GlobalSecondaryIndexes", ())}
    for wanted in expected.get("GlobalSecondaryIndexes", ()):
        index = indexes.get(wanted["IndexName"], {})
        is_ready = index.get("KeySchema") == wanted["KeySchema"] and index.get("IndexStatus") in ("ACTIVE", "UPDATING")
        unwell = f"{wanted['IndexName']} is missing, different or not yet built, so no hold is expired"
        yield judged(f"{label} index", is_ready, wanted["IndexName"], unwell, _REDEPLOY)
    view, stream = expected["StreamSpecification"]["StreamViewType"], table.get("StreamSpecification", {})
    is_streaming = stream.get("StreamEnabled") and stream.get("StreamViewType") in (view, "NEW_AND_OLD_IMAGES")
    fix = f"Turn the stream on with {view}, and map the settlement function to it."
    yield judged(f"{label} stream", is_streaming, view, f"it is off, or not {view}", fix)
    if is_local:
        return
    yield judged(
        f"{label} deletion protection",
        table.get("DeletionProtectionEnabled"),
        "on",
        "off",
        f"Run `aws dynamodb update-table --table-name {name} --deletion-protection-enabled`.",
    )
    yield from attempt(f"{label} point-in-time recovery", _check_recovery, name)
    if is_streaming:
        yield from attempt(f"{label} stream mapping", _check_mapping, table["LatestStreamArn"], settler)


def _check_recovery(check: str, name: str) -> Iterator[Finding]:
    backups = aws_client("dynamodb").describe_continuous_backups(TableName=name)["ContinuousBackupsDescription"]
    is_on = backups.get("PointInTimeRecoveryDescription", {}).get("PointInTimeRecoveryStatus") == "ENABLED"
    setting = "--point-in-time-recovery-specification PointInTimeRecoveryEnabled=true"
    fix = f"Run `aws dynamodb update-continuous-backups --table-name {name} {setting}`."
    yield judged(check, is_on, "on", "off", fix)


def _check_mapping(check: str, stream_arn: str, settler: str | None) -> Iterator[Finding]:
    mappings = aws_client("lambda").list_event_source_mappings(EventSourceArn=stream_arn)["EventSourceMappings"]
    mapping = next((each for each in mappings if settler is None or settler in each["FunctionArn"].split(":")), None)
    if mapping is None:
        yield Finding(check, "failure", "the settlement function does not read this stream", _REDEPLOY)
    elif mapping["State"] not in ("Enabled", "Updating"):
        fix = f"Run `aws lambda update-event-source-mapping --uuid {mapping['UUID']} --enabled`."
        yield Finding(check, "failure", f"it is {mapping['State']}", fix)
    elif (result := mapping.get("LastProcessingResult", "")).startswith("PROBLEM"):
        yield Finding(check, "failure", result, "Read the settlement function's log.")
    else:
        is_retried = "ReportBatchItemFailures" in mapping.get("FunctionResponseTypes", ())
        yield judged(check, is_retried, "enabled", "it ignores the records that fail", _REDEPLOY)


def check_concurrency(check: str, gateway: str | None) -> Iterator[Finding]:
    client = aws_client("lambda")
    reservation = client.get_function_concurrency(FunctionName=gateway) if gateway else {}
    if (reserved := reservation.get("ReservedConcurrentExecutions")) is not None:
        unwell, fix = "the gateway's is 0, so it serves nothing", "Raise or clear the GatewayConcurrency parameter."
        yield judged(check, reserved, f"{reserved} requests at once are reserved", unwell, fix)
        return
    shared = client.get_account_settings()["AccountLimit"]["UnreservedConcurrentExecutions"]
    detail = f"{shared} executions at once, shared with other functions; each open stream takes one"
    if shared >= _AMPLE_CONCURRENCY:
        yield Finding(check, "ok", detail)
    else:
        yield Finding(check, "warning", detail, "Ask for more in Service Quotas: Lambda, Concurrent executions.")
