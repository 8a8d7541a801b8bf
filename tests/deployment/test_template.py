"""What the template promises, under its default parameters and its others."""

import json
import re

import pytest

from farebox.cli.target import _OUTPUTS
from farebox.ledger.rules.clock import LONGEST_REQUEST_MS
from tests.deployment.deployed import FUNCTIONS
from tests.deployment.stack import Stack
from tests.deployment.tools import inside_sam, sam
from tests.support.processes import ROOT


@pytest.mark.parametrize("options", [(), ("--lint",)])
def test_sam_validates_it(template, options):
    assert "is a valid SAM Template" in sam("validate", *options)


def test_the_gateway_streams_on_arm_by_default(stack):
    gateway = stack["GatewayFunction"]
    variables = gateway["Environment"]["Variables"]
    assert (gateway["Handler"], gateway["Architectures"]) == ("run.sh", ["arm64"])
    assert [layer.split(":")[-2] for layer in gateway["Layers"]] == ["LambdaAdapterLayerArm64"]
    assert variables["AWS_LAMBDA_EXEC_WRAPPER"] == "/opt/bootstrap"
    assert variables["AWS_LWA_INVOKE_MODE"] == stack["GatewayFunctionUrl"]["InvokeMode"].lower() == "response_stream"
    assert gateway["Timeout"] * 1000 == LONGEST_REQUEST_MS
    assert "ReservedConcurrentExecutions" not in gateway
    assert "Cors" not in stack["GatewayFunctionUrl"]


def test_parameters_reach_their_resources(template):
    origins = ["https://a.example", "https://b.example"]
    chosen = {"Architecture": "x86_64", "GatewayConcurrency": "50", "LogRetentionDays": 7}
    stack = Stack(template, CorsOrigins=",".join(origins), AlarmEmail="on-call@example.com", **chosen)
    assert "LayerX86" in stack["GatewayFunction"]["Layers"][0]
    assert {stack[function]["Architectures"][0] for function in FUNCTIONS} == {"x86_64"}
    assert stack["GatewayFunction"]["ReservedConcurrentExecutions"] == "50"
    assert stack["GatewayFunctionUrl"]["Cors"]["AllowOrigins"] == origins
    assert stack["UploadBucket"]["CorsConfiguration"]["CorsRules"][0]["AllowedOrigins"] == origins
    assert [group["RetentionInDays"] for group in stack.of_type("Logs::LogGroup").values()] == [7] * 4
    assert stack["AlarmSubscription"]["Endpoint"] == "on-call@example.com"


def test_a_stack_can_do_without_uploads_the_dashboard_and_the_layer(template):
    stack = Stack(template, Uploads="disabled", Dashboard="disabled", GatewayAdapter="mangum")
    assert not {"UploadBucket", "OverviewDashboard"} & (stack.resources.keys() | stack.outputs.keys())
    assert stack["GatewayFunction"]["Environment"]["Variables"]["FAREBOX_UPLOAD_BUCKET"] == ""
    assert (stack["GatewayFunction"]["Layers"], stack["GatewayFunctionUrl"]["InvokeMode"]) == ([], "BUFFERED")


def test_only_the_gateway_is_public(stack):
    public = [each for each in stack.of_type("Lambda::Permission").values() if each["Principal"] == "*"]
    assert {each["FunctionName"] for each in public} == {"GatewayFunction"}
    assert {each["Action"] for each in public} == {"lambda:InvokeFunctionUrl", "lambda:InvokeFunction"}
    assert stack["AdminFunctionUrl"]["AuthType"] == "AWS_IAM"


@pytest.mark.parametrize("table", ["LedgerTable", "StateTable"])
def test_a_table_outlives_mistakes(stack, table):
    assert stack.resources[table]["DeletionPolicy"] == stack.resources[table]["UpdateReplacePolicy"] == "Retain"
    assert stack[table]["DeletionProtectionEnabled"]
    assert stack[table]["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]


@pytest.mark.parametrize("bucket", ["UploadBucket", "FailedBatchBucket"])
def test_a_bucket_is_private_encrypted_and_tls_only(stack, bucket):
    assert list(stack[bucket]["PublicAccessBlockConfiguration"].values()) == [True] * 4
    assert stack[bucket]["BucketEncryption"]
    (statement,) = stack[f"{bucket}Policy"]["PolicyDocument"]["Statement"]
    assert (statement["Effect"], statement["Condition"]) == ("Deny", {"Bool": {"aws:SecureTransport": "false"}})


def test_a_failing_record_is_retried_alone_and_then_kept(stack):
    mappings = stack.of_type("Lambda::EventSourceMapping").values()
    assert len(mappings) == 2
    for mapping in mappings:
        assert mapping["StartingPosition"] == "TRIM_HORIZON"
        assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
        assert mapping["BisectBatchOnFunctionError"]
        assert mapping["MaximumRetryAttempts"] > 0
        assert mapping["DestinationConfig"]["OnFailure"] == {"Destination": "arn:aws:s3:::FailedBatchBucket"}


def test_failed_batches_raise_one_alarm_and_send_no_message_each(template, stack):
    assert stack["FailedBatchBucket"]["NotificationConfiguration"] == {
        "EventBridgeConfiguration": {"EventBridgeEnabled": True}
    }
    rule = stack["FailedBatchRule"]
    assert [target["Arn"] for target in rule["Targets"]] == ["FailedBatchTopic"]
    subscriptions = Stack(template, AlarmEmail="on-call@example.com").of_type("SNS::Subscription").values()
    assert [subscription["TopicArn"] for subscription in subscriptions] == ["AlarmTopic"]
    assert rule["EventPattern"]["detail"] == {"bucket": {"name": ["FailedBatchBucket"]}}
    assert rule["EventPattern"]["detail-type"] == ["Object Created"]  # A replay deletes them, and must not ring it.
    assert stack["FailedBatchesAlarm"]["Dimensions"] == [{"Name": "RuleName", "Value": "FailedBatchRule"}]


def test_a_region_is_refused_just_when_cloudformation_has_no_function_url_there(template):
    has_urls = json.loads(inside_sam("regions"))
    assert has_urls["us-east-1"] and not has_urls["eu-central-2"]
    assert {region: not Stack(template, region=region).refusals() for region in has_urls} == has_urls


def test_passing_state_items_expire_and_start_no_settlement(stack):
    assert stack["StateTable"]["TimeToLiveSpecification"] == {"AttributeName": "expires_at_s", "Enabled": True}
    assert "TimeToLiveSpecification" not in stack["LedgerTable"]
    for partition, is_delivered in (("issued#a", False), ("cancel#a", False), ("account#a", True)):
        record = {"dynamodb": {"Keys": {"pk": {"S": partition}, "sk": {"S": "resource#a#0"}}}}
        assert stack.delivers(record) == is_delivered


def test_two_stacks_share_no_name(template):
    def names(stack_name):
        return {
            value
            for resource in Stack(template, stack_name).resources.values()
            for name, value in resource.get("Properties", {}).items()
            if name in ("Name", resource["Type"].rpartition(":")[2] + "Name") and name != "PermissionName"
        }

    assert names("first")
    assert not names("first") & names("second")


def test_the_outputs_have_what_the_commands_read(stack):
    assert stack.outputs.keys() >= {*_OUTPUTS, "GatewayUrl", "AdminUrl", "AlarmTopic"}


def test_each_alarm_has_a_runbook_entry_and_each_parameter_is_documented(template, stack):
    headings = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text().lower(), re.MULTILINE)
    for alarm in stack.of_type("CloudWatch::Alarm").values():
        assert re.search(r"docs/runbook.md#(\w+)", alarm["AlarmDescription"])[1] in headings
    manual = (ROOT / "docs/deploy.md").read_text()
    assert not [name for name in template["Parameters"] if f"| `{name}` |" not in manual]
