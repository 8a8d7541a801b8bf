"""Stream records that Lambda gave up on and saved in S3, delivered to the settlement function again."""

import json
from typing import Any

from farebox.errors import Unavailable
from farebox.ledger.views import Json
from farebox.operations.aws import aws_client, read_stack, trying_to
from farebox.operations.repair import Progress

_LONGEST_INVOCATION_SECONDS = 150


def replay(stack: str, progress: Progress) -> Json:
    """Oldest first. A batch leaves the bucket only once it is settled, so the bucket is always what remains to do."""
    outputs = read_stack(stack).outputs
    bucket, function = outputs["FailedBatchBucket"], outputs["SettlementFunction"]
    s3, functions = aws_client("s3"), aws_client("lambda", read_seconds=_LONGEST_INVOCATION_SECONDS)
    with trying_to(f"list the bucket {bucket}"):
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        saved = sorted((each["LastModified"], each["Key"]) for page in pages for each in page.get("Contents", ()))

    replayed, failures = 0, []
    for done, (_, key) in enumerate(saved):
        progress("replaying", done, len(saved))
        try:
            with trying_to("replay it"):
                if batch := _batch_in(s3.get_object(Bucket=bucket, Key=key)["Body"].read()):
                    _settle(functions, function, batch)
                    s3.delete_object(Bucket=bucket, Key=key)
                    replayed += 1
                else:
                    failures.append(f"{key}: it is not a batch that Lambda saved")
        except Unavailable as error:
            failures.append(f"{key}: {error}")
    return {"replayed": replayed, "failures": failures}


def _batch_in(content: bytes) -> str | None:
    """The event that the function was given, which Lambda saves as a string."""
    try:
        payload: str = json.loads(content)["payload"]
        return payload if json.loads(payload)["Records"] else None
    except (ValueError, KeyError, TypeError):
        return None


def _settle(functions: Any, function: str, batch: str) -> None:
    reply = functions.invoke(FunctionName=function, Payload=batch)
    result = json.load(reply["Payload"])
    if "FunctionError" in reply:
        raise Unavailable(f"settlement failed: {result.get('errorMessage')}")
    if result["batchItemFailures"]:
        raise Unavailable("settlement could not finish it; its log has the cause")
