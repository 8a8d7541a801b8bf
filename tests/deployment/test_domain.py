"""The custom domain and its WAF."""

import pytest

from farebox.gateway.host import Host
from farebox.ledger.rules.clock import LONGEST_REQUEST_MS
from tests.deployment.stack import ACCOUNT, DOMAIN, FIREWALL, REGION, Stack

API_GATEWAY_IDLE_SECONDS = 300


def variables(stack):
    return stack["GatewayFunction"]["Environment"]["Variables"]


def principals(stack):
    permissions = stack.of_type("Lambda::Permission").values()
    return {each["Principal"] for each in permissions if each["FunctionName"] == "GatewayFunction"}


def test_without_a_domain_the_stack_has_nothing_of_it(stack):
    assert not [name for name in (*stack.resources, *stack.outputs) if "Domain" in name]


def test_a_domain_streams_through_a_regional_api_for_as_long_as_a_request_lasts(template):
    stack = Stack(template, **DOMAIN)
    assert not stack.refusals()
    assert stack.outputs["GatewayUrl"]["Value"] == "https://llm.example.com/"
    api = stack["DomainApi"]
    integration = api["Body"]["paths"]["/{proxy+}"]["x-amazon-apigateway-any-method"]["x-amazon-apigateway-integration"]
    assert (integration["responseTransferMode"], integration["timeoutInMillis"]) == ("STREAM", LONGEST_REQUEST_MS)
    assert integration["uri"].endswith("/2021-11-15/functions/GatewayFunction/response-streaming-invocations")
    assert api["EndpointConfiguration"] == stack["Domain"]["EndpointConfiguration"] == {"Types": ["REGIONAL"]}
    assert api["Body"]["x-amazon-apigateway-binary-media-types"] == ["*/*"]
    assert stack["DomainFailingAlarm"]["Dimensions"] == [{"Name": "ApiName", "Value": api["Name"]}]
    assert api["Body"]["info"]["title"] == api["Name"]  # An import renames the API to its title.
    assert principals(stack) == {"*", "apigateway.amazonaws.com"}


def test_behind_a_domain_the_gateway_gives_up_on_silence_before_api_gateway_does(template, stack, monkeypatch):
    def silence_seconds(stack):
        name = "FAREBOX_PROVIDER_SILENCE_SECONDS"
        monkeypatch.setenv(name, variables(stack)[name])
        return Host.from_environment().provider_silence_seconds

    assert silence_seconds(Stack(template, **DOMAIN)) < API_GATEWAY_IDLE_SECONDS < silence_seconds(stack)


def test_cors_is_answered_by_the_url_or_by_the_app_and_never_by_both(template):
    origins = "https://a.example,https://b.example"
    plain, with_domain = Stack(template, CorsOrigins=origins), Stack(template, CorsOrigins=origins, **DOMAIN)
    assert "Cors" in plain["GatewayFunctionUrl"]
    assert variables(plain)["FAREBOX_CORS_ORIGINS"] == ""
    assert "Cors" not in with_domain["GatewayFunctionUrl"]
    assert variables(with_domain)["FAREBOX_CORS_ORIGINS"] == origins


def test_no_request_can_go_round_the_waf(template):
    stack = Stack(template, **DOMAIN, **FIREWALL)
    assert not stack.refusals()
    assert stack["GatewayFunctionUrl"]["AuthType"] == "AWS_IAM"
    assert principals(stack) == {"apigateway.amazonaws.com"}
    ((stage_id, stage),) = stack.of_type("ApiGateway::Stage").items()
    assert all("StageName" not in each for each in stack.of_type("ApiGateway::Deployment").values())
    assert stack["DomainFirewall"]["ResourceArn"].endswith(f"/restapis/DomainApi/stages/{stage_id}")
    assert stack["DomainMapping"]["Stage"] == stage_id
    source = f"arn:aws:execute-api:{REGION}:{ACCOUNT}:DomainApi/{stage['StageName']}/*"
    assert stack["DomainPermission"]["SourceArn"] == source


@pytest.mark.parametrize(
    ("parameters", "need"),
    [
        ({"DomainName": "llm.example.com"}, "needs a CertificateArn"),
        (DOMAIN | {"GatewayAdapter": "mangum"}, "needs GatewayAdapter=web-adapter"),
        (FIREWALL, "needs a DomainName"),
    ],
)
def test_half_a_domain_is_refused(template, parameters, need):
    (refusal,) = Stack(template, **parameters).refusals()
    assert need in refusal
