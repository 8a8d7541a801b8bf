"""Sorting, filtering, paging, downloading and printing what the console reports."""

import base64
import csv
import io
import json
import re
from decimal import Decimal

import boto3
import pytest
from pypdf import PdfReader

from farebox.ledger.rules.clock import DAY_MS, iso, system_ms
from farebox.operations import accounts, credit, keys, terms
from farebox.operations.parsing import parse_limits
from farebox.operations.terms import Amendment
from tests.console.test_pages import every_page
from tests.support.console import Client, MemoryLedger, chromium


@pytest.fixture
def ledger():
    return MemoryLedger("2027-01-15T12:00Z")


@pytest.fixture
def client(ledger):
    with ledger.serve() as link:
        yield Client(link)


@pytest.fixture
def key(ledger):
    return ledger.open("shop")


def downloaded(client, page):
    reply = client.get(page.links("Download CSV")[0])
    assert reply.headers["content-type"].startswith("text/csv") and "attachment" in reply.headers["content-disposition"]
    return list(csv.DictReader(io.StringIO(reply.html.removeprefix("\N{BYTE ORDER MARK}"))))


def test_accounts_are_sorted_and_filtered_by_balance_across_pages(client, ledger):
    for number in range(60):
        ledger.open(f"a-{number:02}", str(100 - number))
    ledger.do(accounts.create_account, "a-60")

    def listed(**query):
        return [int(n) for page in every_page(client, client.get(**query)) for n in re.findall(r"a-(\d\d)", page.text)]

    assert listed(sort="lowest") == list(range(60, -1, -1))
    assert listed(sort="highest", below="$43") == [58, 59, 60]
    assert listed(warned="on") == [60]
    assert listed(search=" Á 07.") == [7]
    assert client.get(below="lots").status == 422


def test_the_first_page_reads_no_more_for_a_longer_history(client, ledger, key):
    def reads():
        ledger.generate(key, times=60)
        ledger.now_ms += 10 * DAY_MS
        ledger.generate(key)
        ledger.calls.clear()
        assert "shop" in client.get().text
        return len(ledger.calls)

    assert reads() == reads() == reads()


def test_downloads_have_every_row_and_names_stay_text(client, ledger, key):
    for number in range(55):
        ledger.generate(ledger.do(keys.create_key, "shop", name=f"=SUM({number})"), tags={"user": f"+{number}"})
    ledger.do(credit.adjust, "shop", -(10**9), "@ref", "-1+1")

    usage = downloaded(client, client.get("usage", account="shop", by="key", start=50))
    assert {row["key_name"] for row in usage} == {f"'=SUM({number})" for number in range(55)}
    assert len(downloaded(client, client.get("usage", tag="user"))) == 55
    charges = downloaded(client, client.get("ledger", account="shop", type="generation"))
    assert [(row["charge_usd"], row["tags"]) for row in charges] == [("0.00022", f"user=+{n}") for n in range(55)]
    *rows, closing = downloaded(client, client.get("statement", account="shop"))
    assert sum(Decimal(row["amount_usd"]) for row in rows) == Decimal(closing["amount_usd"]) == Decimal("8.9879")
    assert (rows[2]["reference"], rows[2]["reason"]) == ("'@ref", "'-1+1")


def test_keys_of_one_name_are_told_apart_and_a_row_keeps_the_period(client, ledger, key):
    same = [ledger.do(keys.create_key, "shop", name="web") for _ in range(3)]
    ledger.generate(same[0], times=2)
    ledger.now_ms += 20 * DAY_MS
    for each in same:
        ledger.generate(each)
    month = client.get(client.get("usage", account="shop", by="key").links("This month")[0])
    assert "2027-02-01 to 2027-02-04" in month.text
    assert all(f"web {each['id']} 1 " in month.text for each in same)
    rows = month.links('<bdi class="name">web</bdi>')
    assert [len(client.get(row).links("Receipt")) for row in rows] == [2, 2, 2]  # A hold and its charge.
    assert "2027-01-01 to 2027-01-31" in client.get(month.links("Last month")[0]).text


def test_usage_is_grouped_by_team_provider_and_tag_and_budgets_show_teams_boosts_and_zones(client, ledger):
    ledger.do(accounts.create_account, "lab", Amendment(timezone="Asia/Tokyo"))
    ledger.do(credit.grant, "lab", 10**10, "opening")
    ledger.do(accounts.create_resource, "lab", "physics", Amendment({"budget": parse_limits("budget", ["5/month"])}))
    ledger.do(accounts.create_resource, "lab", "ada", Amendment(parent="physics"))
    ledger.do(terms.boost, "lab", "physics", 2 * 10**9, ledger.now_ms + DAY_MS)
    ledger.generate(ledger.do(keys.create_key, "lab", "ada"), tags={"user": "u1"}, provider="fake")
    usage = client.get("usage", account="lab")
    assert "Charge physics 1" in client.get(usage.links("Team")[0].partition("#")[0]).text
    assert "Charge fake 1" in client.get(usage.links("Provider")[0].partition("#")[0]).text
    assert "Charge u1 1" in client.get("usage", account="lab", tag="user").text
    text = client.get("budgets", account="lab").text
    for part in ("In the team physics", "team of 1 member", "boost of $2.00", "Asia/Tokyo", "resets 2027-01-31 15:00"):
        assert part in text


def test_a_call_is_found_by_request_id_with_no_log(client, ledger, key):
    ledger.open("other")
    for bill, words in [({}, "Charge $0.00022"), ({"bill": None}, "Still running")]:
        receipt = client.get("find", id=ledger.generate(key, **bill)).text
        ledger.now_ms += 40 * DAY_MS
        assert words in client.get("find", id=re.search(r"req_\w+", receipt)[0]).text
    assert client.get("find", id=f"req_{ledger.store.new_id()}").status == 404


@pytest.mark.parametrize("source", ["file", "cloudwatch"])
def test_refusals_are_filtered_by_status_and_date_and_paged(client, cloud, source, tmp_path, monkeypatch):
    now_ms, lines = system_ms(), []
    for number in reversed(range(240)):
        at_ms = now_ms - 1000 - number // 6 * 3_600_000  # Several share a millisecond, across a page's end.
        status, code = (402, "insufficient_credit") if number % 2 else (401, "invalid_api_key")
        fields = {
            "request_id": f"req_{at_ms:011x}{number:016x}",
            "status": status,
            "code": code,
            "reason": f"#{number}",
        }
        lines.append((at_ms, json.dumps({"message": "refused", "timestamp": iso(at_ms)} | fields)))
    if source == "file":
        (tmp_path / "log").write_text("\n".join(text for _, text in lines))
        monkeypatch.setenv("FAREBOX_LOG_FILE", str(tmp_path / "log"))
    else:
        logs, group = boto3.client("logs"), f"/farebox/{tmp_path.name}"
        logs.create_log_group(logGroupName=group)
        logs.create_log_stream(logGroupName=group, logStreamName="one")
        for start in (0, 120):  # A batch spans less than a day.
            events = [{"timestamp": at_ms, "message": text} for at_ms, text in lines[start : start + 120]]
            logs.put_log_events(logGroupName=group, logStreamName="one", logEvents=events)
        monkeypatch.setenv("FAREBOX_LOG_GROUP", group)

    def listed(**query):
        pages = every_page(client, client.get("refusals", **query))
        return sorted(int(number) for page in pages for number in re.findall(r"#(\d+)", page.text))

    assert listed(code="402") == listed(code="insufficient_credit") == list(range(1, 240, 2))
    assert listed(since=iso(now_ms - 7_200_000), until=iso(now_ms - 60_000)) == list(range(6, 12))


@pytest.mark.parametrize(
    ("page", "query", "words"),
    [
        ("refusals", {"code": "broke"}, "give a status such as 402"),
        ("refusals", {"request": "gen_1"}, "as in the x-request-id header"),
        ("refusals", {"since": "today", "until": "yesterday"}, "not before the end"),
        ("ledger", {"key": "web"}, "An id starts with key_"),
        ("ledger", {"resource": "bto"}, "bto"),
        ("ledger", {"type": "charges"}, "no type of event"),
    ],
)
def test_a_filter_explains_a_mistake(client, key, page, query, words):
    shown = client.get(page, account="shop", **query)
    assert shown.status == 422 and words in shown.text and "No event matches" not in shown.text


@pytest.mark.browser
def test_a_printed_statement_has_its_title_on_each_page_and_one_closing_balance(client, ledger, key):
    for number in range(60):
        ledger.do(credit.grant, "shop", 10**9, f"INV-{number}")
    with chromium() as browser:
        browser.get(client.link)
        browser.get(client.get("statement", account="shop").url)
        pdf = PdfReader(io.BytesIO(base64.b64decode(browser.print_page())))
    pages = [" ".join(page.extract_text().split()) for page in pdf.pages]
    assert len(pages) > 1
    assert all("Statement of shop January 2027" in page and "Issued 2027-01-15" in page for page in pages)
    assert [page.count("Closing balance") for page in pages] == [0] * (len(pages) - 1) + [1]
    assert pages[-1].endswith("Closing balance $70.00") and len(set(re.findall(r"INV-\d+", " ".join(pages)))) == 60


@pytest.mark.browser
def test_no_report_hides_a_column_at_phone_width(client, ledger, key):
    ledger.generate(ledger.do(keys.create_key, "shop", name="web"), model="anthropic/claude-sonnet")
    ledger.do(accounts.create_account, "tailwind-travel")
    too_wide = (
        "return [...document.querySelectorAll('html, .scroll')].filter(e => e.scrollWidth > e.clientWidth).length"
    )
    with chromium() as browser:
        phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.get(client.link)
        for name in ("", "usage", "ledger", "budgets", "statement"):
            browser.get(client.get(name, account="shop", by="key").url)
            assert not browser.execute_script(too_wide), name
