"""Signing for Bedrock, against a fake that works out Signature Version 4 by itself."""

import hmac
import json
import re
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import openai
import pytest

from tests.support.catalog import MODEL, standard_catalog
from tests.support.provider import TEXT, Reply
from tests.support.requests import CHAT, MESSAGES, body_for, chat, error_of
from tests.support.waiting import wait_until

ACCESS_KEY, SECRET_KEY, TOKEN = "ASIAEXAMPLEEXAMPLE12", "an/example+secret", "a/session+token=="
KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "AWS_SESSION_TOKEN": TOKEN}
AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def bedrock(request):
    _, scope, names, signature = AUTHORIZATION.fullmatch(request.headers["authorization"]).groups()
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join([request.method, path, query, headers, names, sha256(request.body).hexdigest()])
    moment = request.headers["x-amz-date"]
    key = f"AWS4{SECRET_KEY}".encode()
    for part in (
        *scope.split("/"),
        "\n".join(["AWS4-HMAC-SHA256", moment, scope, sha256(canonical.encode()).hexdigest()]),
    ):
        key = hmac.digest(key, part.encode(), "sha256")
    service = "bedrock-mantle" if "mantle" in path else "bedrock"
    is_scoped = scope == f"{moment[:8]}/eu-west-1/{service}/aws4_request"
    if key.hex() == signature and is_scoped and {"host", "x-amz-date", "x-amz-security-token"} <= set(names.split(";")):
        return Reply.standard(request)
    return Reply.json({"message": f"The signature does not match. It should have been of {canonical}"}, status=403)


def catalog(provider):
    def signed(url):
        return standard_catalog(url).replace("[providers.fake]", '[providers.fake]\nauth = "aws"\nregion = "eu-west-1"')

    return signed(f"{provider.url}/openai/v1") + signed(f"{provider.url}/bedrock-mantle/v1").replace("fake", "mantle")


@pytest.fixture(scope="module")
def session_gateway(make_gateway, session_provider):
    with make_gateway(catalog(session_provider), KEYS | {"FAKE_API_KEY": None}) as gateway:
        yield gateway


@pytest.fixture(autouse=True)
def verifying(provider):
    provider.always(bedrock)


def test_the_sdk_is_served_and_charged_with_no_key(gateway, account):
    with openai.OpenAI(base_url=gateway.base_url, api_key=account.key) as client:
        assert [model.id for model in client.models.list()] == [MODEL, "mantle/small"]
        chunks = client.chat.completions.create(
            model=MODEL, messages=[{"role": "user", "content": "é" * 200_000}], stream=True
        )
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == TEXT
    assert len(account.charges()) == 1


def test_mantle_a_query_and_the_callers_headers_are_signed_for(gateway, account, provider):
    headers = {"anthropic-beta": "a,  b", "x-amz-security-token": "the caller's"}
    body = body_for(MESSAGES, model="mantle/small", max_tokens=9)
    assert gateway.call(f"{MESSAGES}?beta=true", body, key=account.key, headers=headers).status == 200
    assert provider.requests[0].headers["x-amz-security-token"] == TOKEN


def test_a_403_is_the_operators_trouble_and_costs_nothing(gateway, account, provider):
    provider.script(Reply.json({"Message": "User: arn:aws:sts::123:assumed-role/a is not authorized"}, status=403))
    response = gateway.call(CHAT, chat(), key=account.key)
    assert (error_of(response)[1], "arn:aws" in json.dumps(response.json)) == ("provider_auth_failed", False)
    assert account.charges() == []


def test_an_echoed_session_token_is_redacted(gateway, account, provider):
    provider.script(Reply.json({"error": {"message": f"{ACCESS_KEY} {TOKEN}"}}, status=400))
    assert gateway.call(CHAT, chat(), key=account.key).json["error"]["message"] == "[redacted] [redacted]"
    assert TOKEN not in gateway.log


def test_a_wrong_secret_is_refused(start_gateway, account, provider):
    gateway = start_gateway(catalog(provider), KEYS | {"AWS_SECRET_ACCESS_KEY": "another"})
    assert error_of(gateway.call(CHAT, chat(), key=account.key))[1] == "provider_auth_failed"


def test_credentials_from_a_profile_are_refreshed_before_they_expire(start_gateway, account, provider, tmp_path):
    def issue(token, minutes):
        expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "SessionToken": token, "Expiration": expiry}
        (tmp_path / "draft").write_text(json.dumps({"Version": 1} | keys))
        (tmp_path / "draft").replace(tmp_path / "keys.json")

    def token_sent():
        assert gateway.call(CHAT, chat(), key=account.key).status == 200
        return provider.requests[-1].headers["x-amz-security-token"]

    issue("first-token", 5)
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path / 'keys.json'}\n")
    gateway = start_gateway(catalog(provider), dict.fromkeys(KEYS) | {"AWS_CONFIG_FILE": tmp_path / "config"})
    assert token_sent() == "first-token"
    issue("second-token", 60)
    wait_until(lambda: token_sent() == "second-token")
