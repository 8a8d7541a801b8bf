"""Warnings of patterns that allow no model, which all three faces take from one operation."""

import uuid
from contextlib import closing

import pytest

from farebox.admin.handler import handler
from farebox.errors import Invalid
from farebox.operations import accounts, advice, keys
from farebox.operations.parsing import parse_amendment
from tests.support.catalog import standard_catalog
from tests.support.cli import run_cli
from tests.support.console import Client, MemoryLedger
from tests.support.function_url import FunctionUrl

OTHERS = """
[models."openai/big"]
provider = "fake"
upstream_model = "big"
context_window = 200_000
max_output_tokens = 10_000
price = { input = 1, output = 100 }

[models."bigco/own"]
provider = "fake"
upstream_model = "own"
private = true
context_window = 200_000
max_output_tokens = 100
price = { input = 1, output = 2 }
"""
TYPO = "'opnai/*' matches no model in the catalog. Did you mean 'openai/*'?"


@pytest.fixture(autouse=True)
def catalog(tmp_path, monkeypatch):
    (tmp_path / "catalog.toml").write_text(standard_catalog("http://127.0.0.1/v1") + OTHERS)
    monkeypatch.setenv("FAREBOX_CATALOG", str(tmp_path / "catalog.toml"))


def warnings(account_models, key_models=None, **typed):
    ledger, settings = MemoryLedger(), parse_amendment(models=[account_models], **typed)
    account = ledger.do(accounts.create_account, "shop", settings)
    if key_models is None:
        return ledger.do(advice.on_terms, account, settings)
    return ledger.do(advice.on_key_models, ledger.do(keys.create_key, "shop", models=key_models.split(",")))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("opnai/*", "openai/*"),
        ("OpenAI/*", "openai/*"),
        ("openai", "openai/*"),
        ("openai/", "openai/*"),
        ("openai/.*", "openai/*"),
        ("small", "*/small"),
        ("fake/smal", "fake/smal*"),
        ("fake/smlal", "fake/small"),
    ],
)
def test_a_pattern_that_matches_nothing_gets_its_likely_fix(typed, meant):
    for found in (warnings(f"fake/*,{typed}"), warnings("all", typed)):
        assert found == [f"{typed!r} matches no model in the catalog. Did you mean {meant!r}?"]


@pytest.mark.parametrize(
    ("account_models", "key_models", "cause"),
    [
        ("zzzzzz", None, "The catalog has bigco/*,"),
        ("*/own", None, "bigco/own is private"),
        ("all", "bigco/*", "bigco/own is private"),
        ("fake/*", "openai/*", "the account allows only fake/*"),
    ],
)
def test_a_pattern_that_allows_nothing_says_why(account_models, key_models, cause):
    [warning] = warnings(account_models, key_models)
    assert cause in warning


def test_patterns_that_allow_something_get_no_warning():
    assert warnings("*,bigco/*,fake/small") == warnings("bigco/own", "big*") == warnings("all", "*") == []


def test_a_pattern_cannot_exclude():
    with pytest.raises(Invalid, match="cannot exclude"):
        warnings("*,!bigco/*")
    with pytest.raises(Invalid, match="cannot exclude"):
        warnings("all", "!bigco/*")


def test_a_small_limit_is_compared_with_the_account_s_own_prices_and_models():
    assert warnings("all", spend_cap=["1.50/day"]) == warnings("fake/*", spend_cap=["1.50/day"], markup="100") == []
    [warning] = warnings("all", spend_cap=["1.50/day"], markup="100")
    assert "openai/big with no max_tokens holds $2.00" in warning


def test_the_command_line_warns_and_refuses(account):
    for line in (
        ["account", "update", account.name],
        ["key", "create", account.name],
        ["key", "update", account.key_id],
    ):
        assert TYPO in run_cli(*line, "--models", "fake/*,opnai/*").stderr
        refused = run_cli(*line, "--models", "!bigco/*")
        assert refused.status == 1 and "cannot exclude" in refused.stderr


def test_the_admin_api_warns_and_refuses(account):
    path = f"/accounts/{account.name}"
    with closing(FunctionUrl(handler)) as url:
        for method, target in [("PATCH", path), ("POST", f"{path}/keys"), ("PATCH", f"/keys/{account.key_id}")]:
            headers = {"Idempotency-Key": str(uuid.uuid4())}
            error = url.call(method, target, {"models": ["!bigco/*"]}, headers).json["error"]
            assert error["field"] == "models" and "cannot exclude" in error["message"]
            assert url.call(method, target, {"models": ["fake/*", "opnai/*"]}, headers).json["warnings"] == [TYPO]


@pytest.mark.parametrize(("page", "typed"), [("onboard", {"name": "new"}), ("settings", {}), ("create-key", {})])
def test_the_console_warns_and_refuses(page, typed):
    ledger = MemoryLedger()
    ledger.open("shop")
    with ledger.serve() as link:
        client = Client(link)
        form = client.get(page, account="shop")
        refused = client.submit(form, models="!bigco/*", **typed)
        assert refused.status == 422 and "cannot exclude" in refused.text
        assert TYPO in client.submit(form, models="opnai/*", **typed).text
