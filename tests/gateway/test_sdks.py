"""The official SDKs read our replies, and raise their own typed errors."""

import anthropic
import openai
import pytest

from tests.support.catalog import MODEL
from tests.support.provider import RESET, TEXT, Reply, Stall, standard_answer
from tests.support.requests import chat

HI = [{"role": "user", "content": "Hi"}]


class Caller:
    def __init__(self, gateway, protocol, key):
        self.protocol = protocol
        self.sdk = anthropic if protocol == "messages" else openai
        if protocol == "messages":
            self.client = anthropic.Anthropic(base_url=gateway.url, api_key=key, max_retries=0)
        else:
            self.client = openai.OpenAI(base_url=gateway.base_url, api_key=key, max_retries=0)

    def create(self, model=MODEL, **options):
        if self.protocol == "messages":
            return self.client.messages.create(model=model, messages=HI, max_tokens=100, **options)
        if self.protocol == "responses":
            return self.client.responses.create(model=model, input="Hi", **options)
        return self.client.chat.completions.create(model=model, messages=HI, **options)


@pytest.fixture(params=["chat", "responses", "messages"])
def caller(request, gateway, account):
    caller = Caller(gateway, request.param, account.key)
    with caller.client:
        yield caller


def test_our_refusals_raise_typed_errors(caller, account):
    def raises(error_type, code, model=MODEL):
        with pytest.raises(error_type) as raised:
            caller.create(model)
        assert raised.value.request_id.startswith("req_")
        assert (raised.value.code if caller.sdk is openai else raised.value.body["error"]["code"]) == code

    sdk = caller.sdk
    raises(sdk.BadRequestError, "model_id_not_pinned", "small")
    raises(sdk.NotFoundError, "model_not_found", "fake/none")
    account.run("account", "update", "--rate-limit", "1")
    raises(sdk.InternalServerError, "provider_unreachable", "down/m")
    raises(sdk.RateLimitError, "rate_limit_exceeded")
    account.run("credit", "adjust", "--amount=-10", "--reference", "back", "--reason", "chargeback")
    raises(sdk.APIStatusError, "insufficient_credit")
    account.run("account", "suspend")
    raises(sdk.PermissionDeniedError, "account_inactive")
    caller.client.api_key = "fb_wrong"
    raises(sdk.AuthenticationError, "invalid_api_key")


@pytest.mark.parametrize("ending", [(), (RESET,)])
def test_a_broken_stream_raises(caller, provider, ending):
    frames = standard_answer().frames(caller.protocol, {})
    provider.script(Reply.sse(*frames[:3], frames[3][:15], *ending))
    with pytest.raises(caller.sdk.APIError, match="ended before"), caller.create(stream=True) as stream:
        list(stream)


def test_comments_ids_and_our_heartbeats_stay_out_of_the_events(caller, provider, hasty_gateway):
    caller.client.base_url = hasty_gateway.url if caller.sdk is anthropic else hasty_gateway.base_url
    frames = standard_answer().frames(caller.protocol, chat())
    first, *rest = (b": wait\nid: 1\n" + frame for frame in frames)
    provider.script(Reply.sse(*frames), Reply.sse(b": wait\n\n", first, Stall(0.5), *rest))
    plain, commented = ([event.to_dict() for event in caller.create(stream=True)] for _ in range(2))
    assert commented == plain
    assert TEXT[:5] in str(plain)


def test_models_are_listed_and_retrieved(caller):
    assert MODEL in [model.id for model in caller.client.models.list()]
    assert caller.client.models.retrieve(MODEL).id == MODEL
