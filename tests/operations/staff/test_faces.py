"""The staff list through the command, the admin API and the console."""

import asyncio
import base64
import csv
import io
import uuid
from contextlib import closing

import pytest
from selenium.webdriver.common.by import By

from farebox.admin import staff
from farebox.admin.handler import handler
from farebox.dynamo.protocol import TableError
from farebox.operations import keys
from tests.operations.staff.conftest import xlsx
from tests.support.catalog import MODEL
from tests.support.cli import run_cli
from tests.support.console import Client, chromium
from tests.support.function_url import FunctionUrl
from tests.support.waiting import wait_until

ROWS = [["Name", "Team", "Per day", "Models"], ["ada", "eng", 5], ["<b>bo", "eng", 5, "other/*"], ["eng", None, 8]]
CHAT = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 100}


def status_of(gateway, key):
    return gateway.call("/v1/chat/completions", CHAT, key=key).status


def rows_in(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


@pytest.fixture
def apply(account, tmp_path):
    def run(file, *options):
        (tmp_path / "list").write_bytes(file.encode() if isinstance(file, str) else file)
        return run_cli("apply", tmp_path / "list", "--account", account.name, *options)

    return run


def test_the_command_plans_applies_and_then_changes_nothing(account, apply, gateway, tmp_path):
    key_file, before = tmp_path / "keys.csv", account.events()
    dry = apply(xlsx(ROWS), "--dry-run", "--keys-out", key_file)
    assert "team eng; per_day $5.00; new key" in dry.stdout and "3 to create" in dry.stdout
    assert account.events() == before and not key_file.exists()

    assert apply(xlsx(ROWS), "--keys-out", key_file, "--json").json["applied"]
    written, events = key_file.read_bytes(), account.events()
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert [event["number"] for event in events] == list(range(1, 9))
    assert "Nothing to change" in apply(xlsx(ROWS), "--keys-out", key_file).stdout
    assert "Nothing to change" in apply(run_cli("resource", "list", account.name, "--csv").stdout, "--prune").stdout
    assert (key_file.read_bytes(), account.events()) == (written, events)

    ada, bo = (row["key"] for row in rows_in(written.decode()))
    assert (status_of(gateway, ada), status_of(gateway, bo)) == (200, 404)
    assert "still active (--prune suspends them): ada" in apply("name,models\n<b>bo,all").stdout
    assert apply("name,per_day\n<b>bo,6\ncy,1", "--prune").status == 0
    assert (status_of(gateway, ada), status_of(gateway, bo)) == (403, 200)
    assert len(account.charges()) == 2
    listed = run_cli("resource", "list", account.name, "--csv").stdout
    assert run_cli("ledger", "rebuild", account.name, "--no-wait").status == 0
    assert run_cli("resource", "list", account.name, "--csv").stdout == listed and status_of(gateway, bo) == 200


@pytest.mark.parametrize("row", ["ada", "eng"])
def test_models_bound_a_later_key_too(account, apply, gateway, row):
    apply("name,team\nada,eng\neng,")
    key = account.run("key", "create", "--resource", "ada", "--models", "*")["key"]
    assert status_of(gateway, key) == 200
    apply(f"name,models\n{row},other/*")
    assert status_of(gateway, key) == 404


def test_the_command_names_each_mistake_and_changes_nothing(account, apply):
    before = account.events()
    result = apply("name,per_day\nada,5\nbo,x\ncy,-1")
    assert result.status == 1 and account.events() == before
    assert [line[:6] for line in result.stderr.splitlines()] == ["row 3:", "row 4:", "farebo"]


def test_the_api_resumes_and_gives_the_same_keys_again(account, gateway, monkeypatch):
    monkeypatch.setattr(staff, "WORKING_SECONDS", 0)
    path, repeatable = f"/accounts/{account.name}/staff", {"Idempotency-Key": str(uuid.uuid4())}
    body = {"file_base64": base64.b64encode(xlsx(ROWS)).decode(), "issue_keys": True}
    wrong = {"file_base64": base64.b64encode(b"name,per_day\nada,x").decode()}
    with closing(FunctionUrl(handler)) as url:
        assert "row 2" in url.call("POST", path, wrong).json["error"]["message"]
        assert url.call("POST", path, wrong | {"dry_run": True}).json["mistakes"][0]["row"] == 2
        assert url.call("POST", path, {"file_base64": "name,team"}).status == 400
        assert url.call("POST", path, body).status == 400
        assert url.call("POST", path, body | {"dry_run": True}).json["counts"]["create"] == 3
        first, second, third = (url.call("POST", path, body, repeatable).json for _ in range(3))
        exported = url.call("GET", path).body.decode()
    assert (first["applied"], second["applied"], third["steps"]) == (False, True, [])
    assert second["keys"] == third["keys"]
    assert {key["name"]: status_of(gateway, key["key"]) for key in third["keys"]} == {"ada": 200, "<b>bo": 404}
    assert exported == run_cli("resource", "list", account.name, "--csv").stdout


@pytest.mark.browser
def test_the_console_shows_mistakes_then_the_plan_and_resumes(company, tmp_path):
    def press(label, expected):
        browser.find_element(By.XPATH, f"//button[.='{label}']").click()
        wait_for(expected)

    def wait_for(expected):
        wait_until(lambda: expected in browser.execute_script("return document.body?.innerText ?? ''"))

    def upload(file, expected):
        (tmp_path / "list.xlsx").write_bytes(file)
        browser.find_element(By.NAME, "file").send_keys(str(tmp_path / "list.xlsx"))
        press("Show the plan", expected)

    def fail_second_transaction(operation):
        if operation == "TransactWriteItems" and company.calls.count(operation) == 2:
            raise TableError("no connection")

    async def call_unless_stalled(operation, request, call=company.call):
        while operation in stalled:
            await asyncio.sleep(0.05)
        return await call(operation, request)

    stalled, company.call = set(), call_unless_stalled
    with company.serve() as link, chromium() as browser:
        client = Client(link)
        browser.get(link)
        browser.get(f"{client.root}staff?account=co")
        upload(xlsx([*ROWS, ["cy", "sales"]]), "there is no team 'sales'")
        upload(xlsx(ROWS), "<b>bo")
        press("Apply", "Download the keys first")
        assert company.rows() == {}
        keys_url = browser.find_element(By.LINK_TEXT, "Download the keys").get_attribute("href")
        saved = rows_in(client.get(keys_url).html)
        company.calls, company.fault = [], fail_second_transaction
        press("Apply", "2 to create")
        stalled.add("TransactWriteItems")
        press("Apply", "Applying: 0 of 2 changes")
        stalled.clear()
        wait_for("Applied.")
        assert client.get(keys_url).status == 404
        assert len(rows_in(client.get("staff-csv", account="co").html)) == 4
    assert sorted(row["key_id"] for row in saved) == [key["id"] for key in company.do(keys.list_keys, "co")] != []
