"""Honest money is not stranded: a guess is counted, a ceiling is fitted, and a long wait is not slept through."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.provider import RESET, Gate, Reply
from tests.support.requests import (
    CHAT,
    COUNT_INPUT_TOKENS,
    MESSAGES,
    RESPONSES,
    at_once,
    body_for,
    chat,
    completion,
    error_of,
    receipt_of,
)
from tests.support.waiting import wait_until

LONG = [{"role": "user", "content": "word " * 30_000}]  # By its bytes, a hold of $0.19.


def counting(tokens):
    return Reply.json({"input_tokens": tokens})


def hold_of(gateway, account, response):
    assert response.status == 200, response.body
    return Decimal(receipt_of(gateway, account, response)["hold_usd"])


def prompt_of(path, *parts):
    messages = [{"role": "user", "content": list(parts)}] if parts else LONG
    fields = (
        {"input": messages, "max_output_tokens": 100}
        if path == RESPONSES
        else {"messages": messages, "max_tokens": 100}
    )
    return {"model": "full/m", "stream": False, "metadata": {"a": "b"}} | fields


def test_counting_a_responses_input_is_free(gateway, provider, account):
    response = gateway.call(COUNT_INPUT_TOKENS, body_for(COUNT_INPUT_TOKENS), key=account.key)
    assert (response.json["input_tokens"], provider.requests[0].path) == (100, COUNT_INPUT_TOKENS)
    assert (account.charges(), account.events("hold.placed")) == ([], [])


@pytest.mark.parametrize(
    ("path", "counter"), [(RESPONSES, "responses/input_tokens"), (MESSAGES, "messages/count_tokens")]
)
def test_a_guess_that_does_not_fit_is_counted_and_held_again(gateway, provider, new_account, path, counter):
    account, body = new_account("0.05"), prompt_of(path)
    provider.script(counting(30_000))
    response = gateway.call(path, body, key=account.key, headers={"anthropic-version": "2023-06-01"})
    assert hold_of(gateway, account, response) * 1_000_000 == 31_500 * Decimal("1.25") + 200
    count, call = provider.requests
    assert (count.path, count.headers["anthropic-version"]) == (f"/full/v1/{counter}", "2023-06-01")
    assert count.json == {"model": "m-1", "input" if path == RESPONSES else "messages": LONG}
    assert call.json == body | {"model": "m-1"}


def test_a_budget_and_a_spend_cap_are_counted_for_too(gateway, provider, new_account):
    for key in (new_account().key_for("app", "--budget", "0.05/day"), new_account("10", "--spend-cap", "0.05/day").key):
        assert gateway.call(RESPONSES, prompt_of(RESPONSES), key=key).status == 200


def test_no_count_is_asked_for_where_it_cannot_help(gateway, provider, new_account):
    poor, linked = new_account("0.05"), {"type": "input_file", "file_url": "https://example.invalid/a.pdf"}
    for account, path, body in [
        (new_account(None), RESPONSES, prompt_of(RESPONSES)),
        (poor, RESPONSES, prompt_of(RESPONSES) | {"model": "full/long", "max_output_tokens": None}),
        (poor, RESPONSES, prompt_of(RESPONSES) | {"tools": [{"type": "mcp"}]}),
        (poor, RESPONSES, prompt_of(RESPONSES) | {"model": "plain/m"}),
        (poor, RESPONSES, prompt_of(RESPONSES, linked)),
        (poor, CHAT, prompt_of(CHAT)),
    ]:
        assert error_of(gateway.call(path, body, key=account.key))[:2] == (402, "insufficient_credit")
    assert not provider.requests
    assert gateway.call(RESPONSES, prompt_of(RESPONSES), key=new_account().key).status == 200
    assert len(provider.requests) == 1


def test_an_inline_file_is_held_at_its_count_and_a_linked_image_at_its_allowance(gateway, provider, new_account):
    account = new_account("0.05")
    provider.script(counting(2_000))
    parts = (
        {"type": "input_file", "file_data": "AAAA"},
        {"type": "input_image", "image_url": "https://example.invalid/a"},
    )
    response = gateway.call(RESPONSES, prompt_of(RESPONSES, *parts), key=account.key)
    assert hold_of(gateway, account, response) * 1_000_000 == (2_100 + 8_000) * Decimal("1.25") + 200


@pytest.mark.parametrize(
    "count", [Reply.json({"input_tokens": 5}, status=500), counting(0), counting("5"), Reply(b"<html>"), Reply(RESET)]
)
def test_a_failed_count_leaves_the_first_refusal(gateway, provider, new_account, count):
    provider.script(count)
    response = gateway.call(RESPONSES, prompt_of(RESPONSES), key=new_account("0.05").key)
    assert (error_of(response)[:2], len(provider.requests)) == ((402, "insufficient_credit"), 1)
    assert "needs a hold of $0.189" in response.json["error"]["message"]


@pytest.mark.parametrize(
    ("path", "fields", "field"),
    [
        (RESPONSES, {}, "max_output_tokens"),
        (MESSAGES, {"max_tokens": 128_000}, "max_tokens"),
        (CHAT, {}, "max_completion_tokens"),
        (CHAT, {"max_tokens": 99_000}, "max_tokens"),
        (CHAT, {"max_tokens": 5, "max_completion_tokens": 100_000}, "max_completion_tokens"),
    ],
)
def test_fit_output_lowers_the_ceiling_to_half_of_what_is_left(gateway, provider, new_account, path, fields, field):
    body = body_for(path, model="full/long", **fields)
    assert gateway.call(path, body, key=new_account("0.1").key).status == 402
    account = new_account("0.1", "--fit-output")
    response = gateway.call(path, body, key=account.key)
    ceiling = int((50_000 - (len(json.dumps(body)) + 1_000) * 1.25) / 2)
    assert [request.json for request in provider.requests] == [body | {"model": "long-1", field: ceiling}]
    assert response.headers["x-farebox-rewrites"] == f"model, {field}"
    assert Decimal("0.04999") < hold_of(gateway, account, response) <= Decimal("0.05")
    assert field in gateway.call("/v1/models/full/long", key=account.key).json["rewrites"]


def test_a_request_that_fits_is_left_as_it_is(gateway, provider, new_account):
    gateway.call(CHAT, chat(), key=new_account("1", "--fit-output").key)
    assert provider.requests[0].json == chat(model="small-1")


def test_the_field_that_is_added_is_one_that_the_provider_keeps_to(gateway, provider, new_account):
    key = new_account("0.01", "--fit-output").key
    provider.always(Reply.json(completion()))
    for model in ("strict/m", "fake/deaf"):
        assert gateway.call(CHAT, chat(model=model), key=key).status == 200
        assert provider.requests[-1].body.count(b"max_") == provider.requests[-1].body.count(b"max_tokens") == 1
        assert provider.requests[-1].json["max_tokens"] < 2_000
    assert gateway.call(RESPONSES, body_for(RESPONSES, model="fake/deaf"), key=key).status == 402
    for odd in ({"n_predict": -1}, {"max_tokens": 0}, {"max_tokens": "5"}):
        assert gateway.call(CHAT, chat(**odd), key=key).status == 402


def test_too_small_a_ceiling_is_refused_as_before(gateway, provider, new_account):
    refusals = [gateway.call(CHAT, chat(), key=new_account("0.003", *option).key) for option in ([], ["--fit-output"])]
    assert refusals[0].json["error"]["message"] == refusals[1].json["error"]["message"]
    key = new_account("0.01", "--fit-output").key
    for budget, status in [(5_000, 402), (4_000, 200)]:
        body = body_for(MESSAGES, max_tokens=8_000, thinking={"type": "enabled", "budget_tokens": budget})
        assert gateway.call(MESSAGES, body, key=key).status == status
    assert provider.requests[0].json["max_tokens"] > 4_000


def test_it_fits_the_tightest_of_a_resources_and_its_accounts_limits(gateway, provider, new_account):
    for credit, budget in [("0.02", "0.2"), ("0.2", "0.02"), ("0.02", "5")]:
        account = new_account(credit)
        key = account.key_for("app", "--budget", f"{budget}/day", "--fit-output")
        assert gateway.call(CHAT, chat(model="full/long"), key=key).status == 200
        assert 9_000 < provider.requests[-1].json["max_completion_tokens"] < 10_000
        assert gateway.call(CHAT, chat(model="full/long"), key=account.key).status == 402


def test_a_burst_of_fitted_requests_never_passes_the_money(gateway, provider, new_account):
    account, gate = new_account("0.1", "--fit-output"), Gate()

    def spend_it_all(request):
        usage = {"prompt_tokens": 1_000, "completion_tokens": request.json["max_completion_tokens"]}
        return Reply.json(completion(usage), before=[gate])

    provider.always(spend_it_all)
    calls = at_once(8, lambda _: gateway.call(CHAT, chat(model="full/long"), key=account.key))
    wait_until(lambda: gate.arrivals + sum(call.done() for call in calls) == 8)
    gate.open()
    codes = [call.result().json.get("error", {}).get("code") for call in calls]
    assert codes.count(None) >= 2
    assert set(codes) == {None, "credit_held"}
    assert Decimal("0.09") < sum(account.charges()) <= Decimal("0.1")


@pytest.mark.parametrize(
    ("option", "status"), [("--budget 0.02/month", 402), ("--spend-cap 0.02/month", 429), ("--rate-limit 1/month", 429)]
)
def test_a_long_refusal_says_when_it_ends_and_not_to_retry(gateway, provider, new_account, option, status):
    is_budget = "budget" in option
    account = new_account("10", *([] if is_budget else option.split()))
    key = account.key_for("app", *option.split()) if is_budget else account.key
    provider.script(Reply.json(completion({"prompt_tokens": 1, "completion_tokens": 8_000})))
    gateway.call(CHAT, chat(), key=key)
    response = gateway.call(CHAT, chat(), key=key)
    assert (response.status, response.headers["retry-after"], response.headers["x-should-retry"]) == (
        status,
        None,
        "false",
    )
    resets = datetime.fromisoformat(response.headers["x-farebox-resets-at"])
    assert (resets.day, resets.hour, resets > datetime.now(UTC)) == (1, 0, True)
