"""`farebox secret set`, and the gateway that reads what it stores."""

import asyncio
import os
import pty
import secrets
import subprocess
import time
from types import SimpleNamespace

import boto3
import pytest

from farebox.catalog import load_catalog
from farebox.providers import secrets as provider_keys
from tests.support.catalog import MODEL, standard_catalog
from tests.support.cli import run_cli
from tests.support.processes import FAREBOX, Dev
from tests.support.provider import Reply
from tests.support.waiting import wait_until

CHAT = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}


def catalog_with(provider, api_key):
    line = f'api_key = "{api_key}"\n' if api_key else ""
    return standard_catalog(provider.base_url).replace("[providers.fake]\n", f"[providers.fake]\n{line}")


@pytest.fixture
def catalog(cloud, provider, tmp_path, monkeypatch):
    """The file that the command reads, in a stack of the test's own."""
    path = tmp_path / "catalog.toml"
    path.write_text(catalog_with(provider, None))
    monkeypatch.setenv("FAREBOX_STACK", f"stack-{secrets.token_hex(4)}")
    monkeypatch.setenv("FAREBOX_CATALOG", str(path))
    return path


def stored():
    found = boto3.client("ssm").get_parameters(
        Names=[f"/farebox/{os.environ['FAREBOX_STACK']}/fake"], WithDecryption=True
    )
    return [(parameter["Type"], parameter["Value"]) for parameter in found["Parameters"]]


@pytest.mark.parametrize("api_key", [None, "ssm:/elsewhere/fake", "secretsmanager:elsewhere/fake"])
def test_a_gateway_caches_a_key_follows_its_rotation_and_logs_neither(
    catalog, provider, account, start_gateway, api_key
):
    catalog.write_text(catalog_with(provider, api_key))
    gateway = start_gateway(catalog.read_text(), {"FAKE_API_KEY": None})

    def key_sent():
        assert gateway.call("/v1/chat/completions", CHAT, key=account.key).status == 200
        return provider.requests[-1].headers["authorization"]

    results = [run_cli("secret", "set", "fake", stdin="sk-first-key\n")]
    assert key_sent() == "Bearer sk-first-key"
    results.append(run_cli("secret", "set", "fake", "--json", stdin="sk-second-key"))
    assert key_sent() == "Bearer sk-first-key"
    provider.script(Reply.json({"error": {"message": "Incorrect API key: sk-first-key"}}, status=401))
    assert key_sent() == "Bearer sk-second-key"
    assert [result.status for result in results] == [0, 0]
    assert "sk-first" not in gateway.log + str(results)
    assert "sk-second" not in gateway.log + str(results)


def test_a_running_dev_that_has_refused_for_want_of_a_key_picks_one_up(provider, tmp_path):
    (tmp_path / "catalog.toml").write_text(catalog_with(provider, None))
    with Dev(tmp_path, env={"FAKE_API_KEY": None}) as dev:
        assert dev.call("/v1/chat/completions", CHAT, key=dev.key).status == 503
        result = run_cli("secret", "set", "fake", "--local", "--state", tmp_path / ".farebox", "--json", stdin="sk-new")
        assert result.json["source"] == "ssm:/farebox/local/fake"
        report = run_cli("doctor", "--local", "--state", tmp_path / ".farebox", "--json").json
        assert {check["status"] for check in report["checks"]} == {"ok", "skipped"}
        wait_until(lambda: dev.call("/v1/chat/completions", CHAT, key=dev.key).status == 200)
        assert provider.requests[-1].headers["authorization"] == "Bearer sk-new"


def test_a_key_file_from_windows_is_stored_clean_and_encrypted(catalog):
    assert run_cli("secret", "set", "fake", stdin="\ufeffsk-key\r\n").status == 0
    assert stored() == [("SecureString", "sk-key")]


def test_the_prompt_does_not_echo(catalog):
    terminal, childs_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), childs_end)
    with subprocess.Popen([*FAREBOX, "secret", "set", "fake"], start_new_session=True, **streams) as child:
        assert b"Key for fake" in os.read(terminal, 1000)
        os.write(terminal, b"sk-typed\n")
        assert child.wait(30) == 0
    assert b"sk-typed" not in os.read(terminal, 1000)
    os.close(terminal)
    os.close(childs_end)
    assert stored() == [("SecureString", "sk-typed")]


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["fake", "sk-key"], "", "never an argument"),
        (["sk-key"], "", "it has fake"),
        (["fake"], "\n", "no key"),
        (["fake"], "sk-key\nmore", "several lines"),
        (["fake"], "FAKE_API_KEY=sk-key", "alone"),
        (["fake"], "sk-key" * 1000, "at most"),
    ],
    ids=range(6),
)
def test_a_mistake_stores_nothing_and_does_not_repeat_the_key(catalog, arguments, stdin, cause):
    result = run_cli("secret", "set", *arguments, stdin=stdin)
    assert (result.status, stored()) == (1, [])
    assert cause in result.stderr
    assert "sk-key" not in result.stderr


def test_a_key_is_not_stored_where_the_gateway_would_never_look(catalog, provider):
    catalog.write_text(catalog_with(provider, "env:OTHER"))
    result = run_cli("secret", "set", "fake", stdin="sk-key")
    assert (result.status, stored()) == (1, [])
    assert "env:OTHER" in result.stderr


def test_a_rotated_key_is_read_within_five_minutes_though_the_old_one_still_works(catalog, monkeypatch):
    monkeypatch.delenv("FAKE_API_KEY")
    keys, now = provider_keys.ProviderKeys(load_catalog(catalog)), time.time()
    seen = []
    for key, seconds in (("sk-first", 0), ("sk-second", 299), ("sk-second", 301)):
        run_cli("secret", "set", "fake", stdin=key)
        monkeypatch.setattr(provider_keys, "time", SimpleNamespace(time=lambda seconds=seconds: now + seconds))
        seen.append(asyncio.run(keys.get("fake")))
    assert seen == ["sk-first", "sk-first", "sk-second"]
