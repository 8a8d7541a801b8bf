"""What `farebox dev` prints for a person, as requests arrive."""

import json
import re

import pytest

from tests.support.catalog import MODEL, standard_catalog
from tests.support.cli import run_cli_process
from tests.support.processes import FAREBOX, ROOT, Server
from tests.support.provider import Reply
from tests.support.requests import CHAT, chat
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def dev(tmp_path_factory, session_provider):
    """In a SAM project's folder, where it also opens the sample account and settles its call."""
    folder = tmp_path_factory.mktemp("readable")
    (folder / "samconfig.toml").write_bytes((ROOT / "samconfig.toml").read_bytes())
    (folder / "catalog.toml").write_text(standard_catalog(session_provider.base_url))
    with Server([*FAREBOX, "dev", "--port", 0], cwd=folder, fresh=False) as dev:
        dev.await_ready(lambda: "/credits" in dev.output)
        dev.state = folder / ".farebox"
        started = json.loads((dev.state / "dev.json").read_text())
        dev.url, dev.key = started["base_url"].removesuffix("/v1"), started["api_key"]
        wait_until(lambda: logged(dev, "settled") and logged(dev, "swept"))
        dev.opening_log = dev.log
        yield dev


def logged(dev, message):
    *lines, _unfinished = (dev.state / "gateway.log").read_text().split("\n")
    return [line for line in map(json.loads, lines) if line["message"] == message]


def lines_for(dev, path, body=None):
    """What one request printed, each line without its time."""
    before = len(dev.log)
    dev.call(path, body, key=dev.key)
    wait_until(lambda: re.search(r"  (GET|POST) .*\n", dev.log[before:]))
    return [re.fullmatch(r"\d\d:\d\d:\d\d  (.*)", line)[1] for line in dev.log[before:].splitlines()]


def test_it_opens_with_the_greeting_alone(dev):
    assert dev.output.startswith("Farebox is running.")
    assert dev.opening_log == ""


def test_the_samples_old_date_is_not_taken_for_a_lag(dev):
    assert logged(dev, "settled")[0]["SettlementLag"][0] < 600_000


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_is_one_line_with_its_tokens_and_charge(dev, provider, stream):
    assert lines_for(dev, CHAT, chat(stream=stream)) == [
        f"200  POST {CHAT}  demo  {MODEL}  ok  100 input, 50 output  $0.0002"
    ]


def test_a_request_that_is_free_has_its_line_too(dev):
    assert lines_for(dev, "/v1/credits?secret=1") == ["200  GET /v1/credits"]


def test_a_refusal_gives_its_reason_and_is_still_in_the_json_log(dev):
    (line,) = lines_for(dev, CHAT, chat(model="no/such"))
    refusal = run_cli_process("refusals", "--local", "--state", dev.state, "--json").json[0]
    assert line == f"{refusal['status']}  POST {CHAT}  demo  model_not_found: {refusal['reason']}  ({refusal['note']})"


def test_a_callers_text_cannot_drive_the_terminal(dev):
    (line,) = lines_for(dev, "/v1/%1B[2J%C2%9B%E2%80%AE%0Aforged")
    assert line.startswith(r"404  GET /v1/\x1b[2J\x9b\u202e\nforged  not_found: ")


def test_an_error_stays_visible(dev, provider):
    provider.always(Reply.json({}, status=401))
    error, request = lines_for(dev, CHAT, chat())
    assert re.fullmatch(r'ERROR  a provider refused our key.*  provider="fake"  status=401', error)
    assert request == f"502  POST {CHAT}  demo  {MODEL}  provider_auth_failed  $0.00"
