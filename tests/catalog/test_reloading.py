"""Real gateways as their catalog changes under them."""

from decimal import Decimal

import pytest

from farebox.errors import Invalid
from farebox.local.catalog import DevCatalog
from tests.support.catalog import MODEL, PROVIDER_KEY, standard_catalog
from tests.support.cli import run_cli
from tests.support.ledger import TableProxy
from tests.support.processes import ROOT, Dev, Gateway
from tests.support.provider import Gate, Reply
from tests.support.requests import CHAT, MESSAGES, at_once, body_for, charge_of, chat, error_of
from tests.support.waiting import wait_until


def priced(provider, usd):
    return standard_catalog(provider.base_url).replace("input = 1, output = 2", f"input = {usd}, output = 0")


def input_price(server, key):
    return charge_of(server.call(CHAT, chat(), key=key)) * 10_000


def test_serve_follows_its_file_and_a_running_request_keeps_its_version(provider, account, tmp_path):
    file, gate = tmp_path / "catalog.toml", Gate()
    whole = priced(provider, 1) + f'[aliases]\nsmall = "{MODEL}"\n'
    file.write_text(whole)
    with Gateway(file) as gateway:
        provider.script(lambda request: Reply.standard(request, before=[gate]))
        (running,) = at_once(1, lambda _: input_price(gateway, account.key))
        gate.wait_for()
        file.write_text(whole.replace("input = 1", "input = 7"))
        wait_until(lambda: "serving a new catalog" in gateway.log)
        assert input_price(gateway, account.key) == 7
        gate.open()
        assert running.result() == 1

        for count, spoil in enumerate([lambda: file.write_text(priced(provider, 9)), file.unlink], 1):
            spoil()
            wait_until(lambda: gateway.log.count("the last good catalog serves on") == count)  # noqa: B023
            assert input_price(gateway, account.key) == 7
    versions = {event["charge_usd"]: event["catalog_version"] for event in account.events("generation.settled")}
    assert len(set(versions.values())) == len(versions) == 2


def test_a_gateway_that_could_not_ask_what_is_published_serves_nothing_until_it_can(start_gateway, account):
    with TableProxy() as tables:
        tables.fault = lambda operation, body: "refuse" if b" catalogs" in body else None
        gateway = start_gateway(env=tables.env)
        assert error_of(gateway.call(CHAT, chat(), key=account.key))[:2] == (503, "ledger_unavailable")
        tables.fault = lambda operation, body: None
        wait_until(lambda: gateway.call(CHAT, chat(), key=account.key).status == 200)


def test_a_published_catalog_outlives_a_restart_and_a_rebuild(provider, tmp_path, monkeypatch):
    def farebox(*arguments):
        return run_cli(*arguments, "--local")

    monkeypatch.chdir(tmp_path)
    own, other = tmp_path / "catalog.toml", tmp_path / "other.toml"
    own.write_text(priced(provider, 1))
    other.write_text(priced(provider, 3))
    env = {"FAKE_API_KEY": PROVIDER_KEY}
    with Dev(tmp_path, env=env) as dev:
        own.write_text(priced(provider, 2))
        wait_until(lambda: input_price(dev, dev.key) == 2)
        assert "No catalog has been published" in farebox("catalog", "history").stdout
        assert "Nothing was published" in farebox("catalog", "publish", other, "--dry-run").stdout
        assert "Published version 1" in farebox("catalog", "publish", other, "--note", "dearer").stdout
        assert "serves already" in farebox("catalog", "publish", other).stdout
        assert farebox("catalog", "show").stdout == other.read_text()
        assert (dev.stop(), "skipped" in dev.log) == (0, False)

    with Dev(tmp_path, env=env) as dev:
        assert input_price(dev, dev.key) == 3
        assert dev.call(CHAT, chat(model="demo/chat"), key=dev.key).status == 200
        events = farebox("ledger", "show", "demo", "--json").json_lines
        assert [event["catalog_version"] for event in events if "charge_usd" in event][-2:] == ["1", "1"]
        assert farebox("ledger", "rebuild", "--yes").status == farebox("ledger", "verify").status == 0
        (version,) = farebox("catalog", "history", "--json").json["versions"]
        assert (version["version"], version["note"]) == (1, "dearer")
        assert "restores the deployed file" in farebox("catalog", "rollback").stdout


def test_claude_takes_its_key_as_each_of_anthropics_endpoints_wants_it(start_gateway, provider, account):
    shipped = (ROOT / "catalog.toml").read_text().replace("https://api.anthropic.com/v1", provider.base_url)
    gateway = start_gateway(shipped, {"ANTHROPIC_API_KEY": PROVIDER_KEY})
    for path in (CHAT, MESSAGES):
        assert gateway.call(path, body_for(path, model="claude-sonnet-5-6", stream=True), key=account.key).status == 200
    on_chat, on_messages = provider.requests
    assert (on_chat.headers["authorization"], on_chat.headers.get("x-api-key")) == (f"Bearer {PROVIDER_KEY}", None)
    assert (on_messages.headers["x-api-key"], on_messages.headers.get("authorization")) == (PROVIDER_KEY, None)
    assert on_chat.json["stream_options"] == {"include_usage": True}
    assert account.charges() == [Decimal("0.0007")] * 2


def test_a_running_dev_does_not_let_the_samples_public_key_reach_a_real_provider(tmp_path):
    file = tmp_path / "catalog.toml"
    file.write_text(standard_catalog("https://api.example/v1"))
    served = DevCatalog(file, "http://127.0.0.1:1")
    with pytest.raises(Invalid, match="replaces demo/chat"):
        served.parse(file.read_text().replace(MODEL, "demo/chat"), file)
