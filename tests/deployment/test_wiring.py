"""The template's policies, filters, alarms and dashboard, held against what the built functions really do."""

import json
import re
from fnmatch import fnmatchcase

import pytest

from farebox.telemetry import Metric
from tests.deployment.deployed import FUNCTIONS
from tests.deployment.stack import ACCOUNT, REGION, Stack

LEDGER = f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/LedgerTable"

# What AWS publishes by itself, and the dimension that names the resource.
AWS_METRICS = {
    ("AWS/Lambda", "FunctionName"): {"ConcurrentExecutions", "Errors", "IteratorAge", "Throttles", "Url5xxCount"},
    ("AWS/DynamoDB", "TableName"): {"WriteThrottleEvents"},
    ("AWS/Events", "RuleName"): {"TriggeredRules"},
}
RESOURCE_TYPES = {"FunctionName": "Lambda::Function", "TableName": "DynamoDB::Table", "RuleName": "Events::Rule"}


def calls_by_lambda(stack, function):
    """What the service does with a function's role: it writes the log, polls streams and stores failed batches."""
    group = f"arn:aws:logs:{REGION}:{ACCOUNT}:log-group:{stack[function]['LoggingConfig']['LogGroup']}:log-stream:a"
    calls = {("logs:CreateLogStream", group), ("logs:PutLogEvents", group)}
    for mapping in stack.of_type("Lambda::EventSourceMapping").values():
        if mapping["FunctionName"] == function:
            bucket = mapping["DestinationConfig"]["OnFailure"]["Destination"]
            reads = ("DescribeStream", "GetRecords", "GetShardIterator")
            calls |= {(f"dynamodb:{action}", mapping["EventSourceArn"]) for action in reads}
            calls |= {("dynamodb:ListStreams", "*"), ("s3:ListBucket", bucket), ("s3:PutObject", f"{bucket}/aws/a")}
    return calls


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_role_allows_every_call_of_its_function_and_nothing_unused(worked, function):
    stack = worked.stack
    calls = worked.cloud.calls[function] | calls_by_lambda(stack, function)
    denied = {each for each in calls if not stack.allowing(function, *each)}
    unused = stack.grants(function) - {grant for each in calls for grant in stack.allowing(function, *each)}
    assert not (denied or unused), f"denied: {denied}; never used: {unused}"


def test_the_gateways_batch_writes_meet_their_condition_which_no_purse_does(worked):
    (policy,) = worked.stack["GatewayRole"]["Policies"]
    (grant,) = [each for each in policy["PolicyDocument"]["Statement"] if "dynamodb:BatchWriteItem" in each["Action"]]
    patterns = grant["Condition"]["ForAllValues:StringLike"]["dynamodb:LeadingKeys"]
    written = worked.cloud.batch_written["GatewayFunction"]
    tried = written | {"account#acme", "key#a"}
    assert written
    assert {key for key in tried if any(fnmatchcase(key, pattern) for pattern in patterns)} == written


@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_role_can_update_or_delete_in_the_ledger(stack, function):
    assert stack.allowing(function, "dynamodb:PutItem", LEDGER)
    for action in ("UpdateItem", "DeleteItem", "BatchWriteItem", "PartiQLUpdate", "PartiQLDelete", "DeleteTable"):
        assert not stack.allowing(function, f"dynamodb:{action}", LEDGER)


@pytest.mark.parametrize(
    ("action", "arn"),
    [
        ("ssm:GetParameter", f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/farebox/{{}}/openai"),
        ("secretsmanager:GetSecretValue", f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:farebox/{{}}/a-AbCdEf"),
    ],
)
def test_only_the_gateway_reads_secrets_and_only_its_own_stacks(template, action, arn):
    stack = Stack(template, "prod", ExtraSecretArns=f"{arn.format('named')},{arn.format('also-named')}")

    def readers(owner):
        return [function for function in FUNCTIONS if stack.allowing(function, action, arn.format(owner))]

    assert readers("prod") == readers("named") == readers("also-named") == ["GatewayFunction"]
    assert readers("prod-2") == readers("test") == []


@pytest.mark.parametrize(
    ("action", "arn"),
    [
        ("bedrock:InvokeModel", "arn:aws:bedrock:us-west-2::foundation-model/openai.gpt-oss-120b-1:0"),
        ("bedrock:InvokeModelWithResponseStream", f"arn:aws:bedrock:{REGION}:{ACCOUNT}:inference-profile/global.a"),
        ("bedrock-mantle:CreateInference", f"arn:aws:bedrock-mantle:{REGION}:{ACCOUNT}:project/default"),
    ],
)
def test_only_the_gateway_calls_bedrock_and_only_when_the_parameter_says(template, action, arn):
    def callers(**parameters):
        stack = Stack(template, "prod", **parameters)
        return [function for function in FUNCTIONS if stack.allowing(function, action, arn)]

    assert (callers(), callers(Bedrock="enabled")) == ([], ["GatewayFunction"])


def kinds(records, key_name):
    """A Ledger record's event type, or the first word of a State record's two keys."""
    changes = [(each["eventName"], each["dynamodb"]) for each in records if key_name in each["dynamodb"]["Keys"]]
    if key_name == "entry":
        return {change["NewImage"]["type"]["S"] if name == "INSERT" else name for name, change in changes}
    return {tuple(change["Keys"][key]["S"].partition("#")[0] for key in ("pk", "sk")) for _, change in changes}


def test_the_ledger_stream_delivers_endings_and_tampering_and_nothing_else(worked):
    wanted = {"generation.settled", "generation.settled_late", "hold.released", "hold.expired", "MODIFY", "REMOVE"}
    assert kinds(worked.delivered, "entry") == wanted
    assert not kinds(worked.filtered_out, "entry") & wanted
    assert kinds(worked.filtered_out, "entry") >= {"hold.placed", "credit.granted"}


def test_the_state_stream_delivers_every_purse_and_nothing_else(worked):
    wanted = {("account", "purse"), ("account", "resource")}
    assert kinds(worked.delivered, "pk") == wanted
    assert not kinds(worked.filtered_out, "pk") & wanted
    assert kinds(worked.filtered_out, "pk") >= {("account", "key"), ("counted", "counted"), ("upload", "upload")}


def emitted(deployed):
    """(namespace, name, dimensions) of each metric that CloudWatch would take from the logs, with a value above 0."""
    return {
        (group["Namespace"], metric["Name"], frozenset((name, line[name]) for name in names))
        for function in (deployed.gateway, deployed.settlement, deployed.sweeper)
        for line in function.lines
        for group in line.get("_aws", {}).get("CloudWatchMetrics", ())
        for names in group["Dimensions"]
        for metric in group["Metrics"]
        if max(line[metric["Name"]]) > 0
    }


def assert_published(deployed, namespace, name, dimension, value):
    if namespace == "Farebox":
        assert (namespace, name, frozenset({(dimension, value)})) in emitted(deployed)
    else:
        assert name in AWS_METRICS[namespace, dimension]
        assert value in deployed.stack.of_type(RESOURCE_TYPES[dimension])


def test_each_alarm_watches_a_metric_that_is_published(worked):
    alarms = worked.stack.of_type("CloudWatch::Alarm").values()
    assert len(alarms) == 12  # The cost table in docs/deploy.md counts them.
    for alarm in alarms:
        (dimension,) = alarm["Dimensions"]
        assert_published(worked, alarm["Namespace"], alarm["MetricName"], dimension["Name"], dimension["Value"])
        assert alarm["AlarmActions"] == ["AlarmTopic"]


def test_the_dashboard_shows_every_metric_as_it_is_published(worked):
    widgets = json.loads(worked.stack["OverviewDashboard"]["DashboardBody"])["widgets"]
    shown = set()
    for metric in (metric for widget in widgets for metric in widget["properties"]["metrics"]):
        if isinstance(metric[0], dict):
            found = re.match(r"SEARCH\('\{(\w+),(.+)\} MetricName=\"(\w+)\" Stack=\"(\w+)\"'", metric[0]["expression"])
            namespace, dimensions, name, stack_name = found.groups()
            series = [dict(each[2]) for each in emitted(worked) if each[:2] == (namespace, name)]
            assert series
            assert all(each.keys() == set(dimensions.split(",")) and each["Stack"] == stack_name for each in series)
            shown.add(name)
        else:
            assert_published(worked, *metric[:4])
            shown.add(metric[1])
    assert shown >= {metric.value[0] for metric in Metric}
