"""A provider's key that cannot be read just now is not taken for a missing one."""

from contextlib import closing

import pytest

from tests.support.catalog import PROVIDER_KEY, standard_catalog
from tests.support.provider import FakeProvider, Reply
from tests.support.requests import CHAT, at_once, chat, error_of
from tests.support.waiting import wait_until

THROTTLED = Reply.json({"__type": "ThrottlingException", "message": "Rate exceeded"}, status=400)
FOUND = Reply.json({"Parameter": {"Value": PROVIDER_KEY}})


@pytest.fixture
def ssm():
    with closing(FakeProvider()) as server:
        yield server


@pytest.fixture
def gateway(start_gateway, provider, ssm):
    catalog = standard_catalog(provider.base_url).replace("[providers.fake]", '[providers.fake]\napi_key = "ssm:/key"')
    return start_gateway(catalog, {"AWS_ENDPOINT_URL_SSM": ssm.url})


def test_a_throttled_first_read_is_tried_again(gateway, ssm, account):
    ssm.script(THROTTLED, FOUND)
    assert gateway.call(CHAT, chat(), key=account.key).status == 200


def test_lasting_throttling_is_a_503_that_says_so_and_is_not_remembered(gateway, ssm, account):
    ssm.always(THROTTLED)
    for call in at_once(5, lambda _: gateway.call(CHAT, chat(), key=account.key)):
        response = call.result()
        assert error_of(response) == (503, "provider_key_unavailable", None)
        assert (response.headers["retry-after"], "throttling" in response.json["error"]["message"]) == ("1", True)
    assert len(ssm.requests) <= 6  # Callers share a read.
    ssm.always(FOUND)
    wait_until(lambda: gateway.call(CHAT, chat(), key=account.key).status == 200, 5)
