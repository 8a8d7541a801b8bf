"""The command line: the operator's six jobs, and what it does with mistakes."""

import json
import os
import pty
import re
import secrets
import select
import shlex
import subprocess
import sys
from decimal import Decimal

import pytest

from tests.support.catalog import MODEL, standard_catalog
from tests.support.cli import run_cli, run_cli_process
from tests.support.commands import check_parses, leaf_commands
from tests.support.processes import FAREBOX, Dev, environment, free_port

COMMANDS = leaf_commands()
NOT_ON_THE_LEDGER = ("dev", "serve", "console", "catalog", "secret", "doctor")


def chat(model):
    return {"model": model, "messages": [{"role": "user", "content": "Hi"}]}


def test_the_six_jobs_each_take_a_command_or_a_few(tmp_path, provider):
    catalog = tmp_path / "catalog.toml"
    catalog.write_text("markup_percent = 25\n" + standard_catalog(provider.base_url))

    def farebox(line):
        return run_cli(*shlex.split(line), "--local", "--state", tmp_path / ".farebox")

    added = run_cli(
        *("catalog", "add", "fake/luna", "--priced-as", "openai/gpt-6-luna", "--max-output-tokens", "1000"),
        *("--catalog", catalog),
    )
    assert added.status == 0, added.stderr

    with Dev(tmp_path) as dev:
        assert farebox("account create acme --spend-cap 500/hour").status == 0
        assert farebox("credit grant acme '$1,000.00' --reference invoice-1").status == 0
        assert farebox("resource create acme search --budget 50/day").status == 0
        key = farebox("key create acme --resource search --json").json
        served = dev.call("/v1/chat/completions", chat(MODEL), key=key["key"])
        assert dev.call("/v1/chat/completions", chat("fake/luna"), key=key["key"]).status == 200

        spent = farebox("usage --by account,model --json").json
        assert [(row["account"], row["model"]) for row in spent["rows"]] == [("acme", "fake/luna"), ("acme", MODEL)]
        assert [spent["rows"][1][f"{name}_usd"] for name in ("cost", "charge", "margin")] == [
            "0.0002",
            "0.00025",
            "0.00005",
        ]

        explained = farebox(f"explain {served.headers['x-request-id']}").stdout
        assert re.search(r"output +50 +\$2.00 +1,000,000 +\$0.0001 +25% +\$0.000125", explained)
        assert farebox(f"explain {explained.split()[1]} --json").json["charge_usd"] == "0.00025"

        farebox(f"key revoke {key['id']}")
        refused = dev.call("/v1/chat/completions", chat(MODEL), key=key["key"]).headers["x-request-id"]
        for question in ("refusals acme", f"refusals --key {key['id']}", f"refusals {refused}", f"explain {refused}"):
            assert "the key is revoked" in farebox(question).stdout, question

        acme, demo = farebox("statement --month this-month --json").json
        assert Decimal(acme["closing_balance_usd"]) == 1000 - Decimal(spent["total"]["charge_usd"])
        assert demo["closing_balance_usd"] == "10.00"
        assert farebox("ledger verify").status == 0
    assert "no `farebox dev` is running" in farebox("balance acme").stderr  # It was killed, and left its dev.json.


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_command_takes_json_and_has_examples_that_parse(words):
    text = run_cli(*words, "--help").stdout
    examples = re.findall(r"^ {4}(?:.*\| |\w+=\S+ )?farebox (.*)", text, re.M)
    assert "--json" in text and examples
    for example in examples:
        check_parses(shlex.split(re.split(" [<>|] ", example)[0], comments=True))


def test_the_list_of_commands_loads_none_of_them():
    code = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from farebox.cli import main; main()"
    loaded = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True).stdout.split()
    assert "statement" in loaded
    assert not {"boto3", "botocore", "aiohttp", "rich", "farebox.ledger.store"} & set(loaded)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("led", "ledger"), ("key rev", "revoke"), ("usage --by mo", "model"), ("ledger show acme --fol", "--follow")],
)
def test_the_shell_completes_commands_options_and_values(typed, offered):
    request = {"_FAREBOX_COMPLETE": "complete_bash", "COMP_WORDS": f"farebox {typed}", "COMP_CWORD": len(typed.split())}
    assert run_cli_process(env=request).stdout.split() == [offered]


HOSTILE = ["", " ", "x" * 100_000, "\udcff\udcfe", "\x1b[2J\n", "9" * 5000, "-5", "../#%{0}*[", "0001-01-01", "٣"]


@pytest.mark.parametrize("words", [words for words in COMMANDS if words[0] not in NOT_ON_THE_LEDGER], ids=" ".join)
def test_a_bad_value_anywhere_gives_one_line_and_no_traceback(words, account, tmp_path, monkeypatch):
    (tmp_path / "log").touch()
    monkeypatch.setenv("FAREBOX_LOG_FILE", str(tmp_path / "log"))
    monkeypatch.setenv("FAREBOX_DEBUG", "1")
    good = {"account": account.name, "resource": "default", "key_id": account.key_id, "amount": "1"}
    good |= {"file": tmp_path / "log", "month": "this-month"}
    parameters = [one for one in COMMANDS[words].params if not getattr(one, "is_flag", False)]
    for target in parameters:
        for value in HOSTILE[:4] if target.name in ("stack", "state") else HOSTILE:
            arguments = []
            for one in parameters:
                is_option = one.opts[0].startswith("-")
                if one is target or one.required or not is_option:
                    given = value if one is target else good.get(one.name, secrets.token_hex(8))
                    arguments += [f"{one.opts[0]}={given}" if is_option else given]
            result = run_cli(*words, *arguments)
            assert "\x1b" not in result.stdout + result.stderr
            if result.status:
                assert re.fullmatch(r"farebox: .{10,1200}\n", result.stderr), (target.name, value[:20])
                assert "Exception" not in result.stderr, (target.name, value[:20])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("credit grant acme -5 --reference r", "--amount=-5"),
        ("credit grant acme --reference r", "shell"),
        ("credit grant acme 0 --reference r", "shell"),
        ("resource create acme r --budget 00/hour", "shell"),
        ("account update acme", "say what to change"),
        ("usage --json --csv", "not both"),
        ("balance acme --stack ''", "stack's name"),
        ("balance acme --state elsewhere", "goes with --local"),
        ("balanse acme", "'balance'"),
    ],
)
def test_a_mistake_names_its_cause(cloud, line, cause):
    result = run_cli(*shlex.split(line))
    assert result.status and cause in result.stderr


def test_a_ledger_that_is_not_there_is_named(cloud, monkeypatch, tmp_path):
    (tmp_path / "dev.json").write_text("{")
    assert "dev.json is not as" in run_cli("balance", "acme", "--local", "--state", tmp_path).stderr
    monkeypatch.setenv("FAREBOX_STATE_TABLE", "Missing")
    for line in ("balance acme", "usage", "account create acme", "ledger verify"):
        assert "there is no table LedgerTable or Missing" in run_cli(*line.split()).stderr, line
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "cannot reach DynamoDB" in run_cli("usage").stderr
    monkeypatch.setenv("AWS_ENDPOINT_URL", "nonsense")
    assert "starts with http" in run_cli("usage").stderr
    monkeypatch.delenv("FAREBOX_STATE_TABLE")
    assert "say which ledger" in run_cli("usage").stderr


def test_a_limit_below_one_ordinary_hold_says_so_and_points_to_overdraft(account, tmp_path, monkeypatch):
    catalog = tmp_path / "catalog.toml"
    catalog.write_text(standard_catalog("http://127.0.0.1/v1").replace("output = 2", "output = 180"))
    monkeypatch.setenv("FAREBOX_CATALOG", str(catalog))
    name = f"{account.name}-trial"

    def note(line):
        result = run_cli(*line.split(), "--json")
        assert result.json
        return result.stderr

    for line in (
        f"account create {name} --spend-cap 1/hour",
        f"account update {name} --spend-cap 1.20/hour",
        f"credit grant {name} 1 --reference trial",
        f"resource create {name} search --budget 600/month --budget 1/day",
        f"resource update {name} search --overdraft 0.10",
    ):
        assert re.search(rf"{MODEL} .* holds \$1\.4759.* --overdraft 1\.48$", said := note(line)), said
    assert note(said.rpartition("farebox ")[2]) == ""
    assert note(f"credit grant {name} 1 --reference more") == ""
    catalog.write_text("[broken")
    assert "was not compared" in note(f"credit grant {name} 1 --reference again")


def test_the_note_on_a_small_limit_offers_fit_output_and_stops_once_that_is_on(account, tmp_path, monkeypatch):
    catalog = tmp_path / "catalog.toml"
    catalog.write_text(standard_catalog("http://127.0.0.1/v1").replace("output = 2", "output = 18000"))
    monkeypatch.setenv("FAREBOX_CATALOG", str(catalog))

    def note(line):
        result = run_cli(*line.replace("NAME", account.name).split(), "--json")
        assert result.json
        return result.stderr

    offer = f"farebox resource update {account.name} app --fit-output"
    assert offer in note("resource create NAME app --budget 1/day")
    assert note("resource update NAME app --fit-output") == note("resource update NAME app --budget 2/day") == ""
    assert offer in note("resource update NAME app --no-fit-output")
    assert note("account update NAME --fit-output --spend-cap 1/hour") == ""
    assert note("resource create NAME other --budget 1/day") == note("credit grant NAME 1 --reference more") == ""
    assert "covers all of its resources" in note("resource update NAME app --no-fit-output")
    assert "refuses every request" in note("resource update NAME app --budget 0/day")


def test_fit_output_is_shown_and_is_kept_by_other_changes(new_account):
    account = new_account("10", "--fit-output")
    assert account.run("account", "update", "--overdraft", "1")["fit_output"] is True
    assert re.search(r"Fit output +on", run_cli("balance", account.name).stdout)
    assert "fit_output" in run_cli("ledger", "show", account.name).stdout
    assert account.run("resource", "create", "app", "--fit-output")["fit_output"] is True
    assert "fit output" in run_cli("resource", "list", account.name).stdout
    assert account.run("account", "update", "--no-fit-output")["fit_output"] is False
    assert account.charges() == []


def in_terminal(*arguments, answer=b""):
    """The exit status and the screen's text, at 80 columns. `answer` is typed once a question is asked."""
    ours, theirs = pty.openpty()
    command, env = [*FAREBOX, *arguments], environment({"COLUMNS": 80, "TERM": "dumb"})
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as child:
        screen = b""
        while (is_running := child.poll() is None) | bool(ready := select.select([ours], [], [], 0.05)[0]):
            screen += os.read(ours, 65536) if ready else b""
            if is_running and answer and b"[y/N]" in screen:
                answer = answer[os.write(ours, answer) :]
    os.close(ours)
    os.close(theirs)
    return child.returncode, screen.decode()


def test_a_person_is_asked_before_what_cannot_be_undone_and_a_script_is_not(account):
    def status():
        return run_cli("key", "list", account.name, "--json").json[0]["status"]

    code, screen = in_terminal("key", "revoke", account.key_id, answer=b"\n")
    assert (code, status()) == (1, "active") and "nothing was changed" in screen
    assert (in_terminal("key", "revoke", account.key_id, answer=b"y\n")[0], status()) == (0, "revoked")
    assert json.loads(run_cli_process("account", "close", account.name, "--json").stdout)["status"] == "closed"


def test_no_id_or_amount_is_folded_at_80_columns(new_account, gateway):
    account = new_account("123456789.123456789", "--spend-cap", "1,000,000/month")
    run_cli("key", "update", account.key_id, "--name", "[bold]名前" * 4, "--expires", "30d")
    assert gateway.call("/v1/chat/completions", chat(MODEL), key=account.key).status == 200
    generation = account.events("generation.settled")[0]["generation_id"]
    for line, whole in {
        f"usage {account.name} --by day,key,model": [account.key_id, "$0.0002", "Output"],
        f"key list {account.name}": [account.key_id, "[bold]名前" * 4],
        f"ledger show {account.name}": [generation, "$123456789.123456789"],
        f"explain {generation}": [generation, account.key_id],
        f"balance {account.name}": ["$123456789.123256789", "$1000000.00/month"],
    }.items():
        code, screen = in_terminal(*line.split())
        assert code == 0 and all(text in screen for text in whole), screen
        assert max(map(len, screen.splitlines())) <= 80, screen
