"""What the console's pages say, and how much they read to say it."""

import re
from decimal import Decimal

import pytest

from farebox.console.visit import Place
from farebox.dynamo.protocol import TableError
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import DAY_MS
from farebox.ledger.rules.events import Attempt
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.store import Store
from farebox.operations import accounts, credit, keys
from farebox.operations.parsing import parse_limits
from farebox.operations.terms import Amendment
from farebox.pricing.bill import MILLION, Bill, Line
from tests.support.console import Client, MemoryLedger

ACCOUNT_PAGES = ("account", "usage", "ledger", "budgets", "keys", "refusals", "statement")


@pytest.fixture
def ledger():
    return MemoryLedger("2027-01-15T12:00Z")


@pytest.fixture
def client(ledger):
    with ledger.serve(Place("stack", "farebox-live")) as link:
        yield Client(link)


@pytest.fixture
def key(ledger):
    return ledger.open("shop")


def every_page(client, page):
    yield page
    while following := page.links("(?:Next page|Older|Look further back)"):
        yield (page := client.get(following[0]))


def test_empty_pages_say_so_and_name_their_ledger(client, ledger):
    assert "No accounts yet" in client.get().text and "Nothing was charged" in client.get("usage").text
    ledger.do(accounts.create_account, "shop")
    for name in ACCOUNT_PAGES:
        page = client.get(name, account="shop")
        assert page.status == 200 and "Stack farebox-live" in page.text
    assert "say where the gateway's log is" in client.get("refusals").text.lower()


def test_accounts_are_paged_and_searched_without_reading_every_balance(client, ledger):
    names = [f"{kind}-{number:03}" for kind in ("Lab", "Shop") for number in range(100)]
    for name in names:
        ledger.do(accounts.create_account, name)
    for query, expected in [({}, names), ({"search": "sHOP"}, names[100:]), ({"search": "-07"}, None)]:
        ledger.calls.clear()
        first = client.get(**query)
        assert len(ledger.calls) < 60
        listed = [name for page in every_page(client, first) for name in re.findall(r"\w+-\d{3}", page.text)]
        assert listed == (expected or names[70:80] + names[170:180])
    assert "No account matches" in client.get(search="none").text


def test_a_damaged_account_hides_no_other(client, ledger, key):
    ledger.open("broken")
    ledger.do(Store.write_state, [layout.purse_key(PurseId("broken"))])
    text = client.get().text
    assert "'broken' is damaged" in text and "shop $10.00" in text
    assert "farebox ledger rebuild" in client.get("account", account="broken").text


def test_the_overview_has_exact_funds_meters_holds_and_a_bar_for_each_day(client, ledger, key):
    ledger.do(credit.grant, "shop", 999_999_999_989_000_000_001, "large")
    ledger.do(accounts.create_resource, "shop", "bot", Amendment({"budget": parse_limits("budget", ["0.0011/day"])}))
    ledger.generate(key, times=2)
    ledger.now_ms += DAY_MS
    ledger.generate(ledger.do(keys.create_key, "shop", "bot"), hold_usd="0.001")
    running = ledger.generate(key, None, hold_usd="1.25")
    page = client.get("account", account="shop")
    assert "Available $999,999,999,997.749340001" in page.text and "Held $1.25 1 open request" in page.text
    assert "bot budget per day 20%" in page.text and "$0.00022 of $0.0011 resets 2027-01-17" in page.text
    assert re.findall(r"<title>(2027-[\d-]+): (\$[\d.]+)", page.html) == [
        ("2027-01-15", "$0.00044"),
        ("2027-01-16", "$0.00022"),
    ]
    taller, shorter = map(Decimal, re.findall(r'class="series-0" x.* height="([\d.]+)%"', page.html))
    assert abs(taller - 2 * shorter) < Decimal("0.1") and 50 < taller <= 100
    assert "Still running $1.25 is held" in client.get(page.links(running)[0]).text


def test_usage_says_who_spent_what_with_cost_and_margin(client, ledger, key):
    web = ledger.do(keys.create_key, "shop", name="web")
    ledger.generate(web, model="fake/large", times=3)
    ledger.generate(key)
    ledger.generate(ledger.open("lab"))
    three, four = "3 300 0% 150 $0.0006 $0.00006 $0.00066", "4 400 0% 200 $0.0008 $0.00008 $0.00088"
    rows = {"model": f"fake/large {three}", "key": f"web {web['id']} {three}", "resource": f"default {four}"}
    for by, row in rows.items():
        assert f"Charge {row}" in client.get("usage", account="shop", by=by).text
    assert f"Charge shop {four} lab 1" in client.get("usage").text
    assert "Nothing was charged" in client.get("usage", until="2027-01-14").text


def test_the_chart_gathers_minor_models_and_loses_no_charge(client, ledger, key):
    for number in range(7):
        ledger.generate(key, model=f"fake/m{number}", times=number + 1)
    text = client.get("usage").text
    assert "2027-01-15: $0.00616 Other models: $0.00132 fake/m3: $0.00088" in text


def test_a_receipt_adds_up_as_shown(client, ledger, key):
    lines = (
        Line("input", 7, Decimal("0.0375"), MILLION),
        Line("output", 1000, Decimal(2), MILLION, "fake/advisor", Decimal(50)),
        Line("web_search", 2, Decimal("0.01"), 1),
    )
    attempts = (Attempt("fake/large", "provider_timeout"), Attempt("fake/small", "ok"))
    text = client.get("find", id=ledger.generate(key, Bill(lines, Decimal(10)), route="auto", attempts=attempts)).text
    assert (
        "Input 7 $0.0375 a million $0.0000002625 Output on fake/advisor 1,000 $2.00 a million $0.002 "
        "Web search 2 $0.01 each $0.02 Provider cost $0.0220002625 Markup of 10% $0.00200002625 Markup of 50% $0.001 "
        "Rounded up to a nanodollar $0.00000000025 Charge $0.025000289"
    ) in text
    assert "1. fake/large provider_timeout 2. fake/small ok" in text


def test_a_receipt_explains_a_capped_estimate_and_a_reported_cost(client, ledger, key):
    capped = client.get("find", id=ledger.generate(key, hold_usd="0.0001", estimated=True)).text
    assert "never passes its hold -$0.00012 Charge $0.0001" in capped and "counts are estimated" in capped
    bill = Bill((Line("input", 7, Decimal(1), MILLION),), Decimal(10), Decimal("0.3"))
    reported = client.get("find", id=ledger.generate(key, bill)).text
    assert "Input 7 Provider cost, as the provider reported it $0.30 Markup of 10% $0.03 Charge $0.33" in reported


def test_the_ledger_pages_newest_first_and_filters(client, ledger, key):
    other = ledger.do(keys.create_key, "shop")
    early = [ledger.generate(key) for _ in range(60)]
    ledger.now_ms += 3 * DAY_MS
    late = [ledger.generate(other) for _ in range(40)]

    def charges(**query):
        pages = every_page(client, client.get("ledger", account="shop", type="generation", **query))
        return [link.rpartition("=")[2] for page in pages for link in page.links("Receipt")][::-1]

    assert charges() == charges(resource="default") == early + late
    assert charges(key=key["id"]) == charges(until="2027-01-15") == early
    assert charges(since="1d") == late
    assert charges(resource="none") == []


def test_no_page_reads_more_because_there_were_more_requests(client, ledger, key):
    def reads():
        counts = []
        queries = [*((name, {}) for name in ACCOUNT_PAGES), ("ledger", {"type": "key"}), ("ledger", {"type": "credit"})]
        for name, query in queries:
            ledger.calls.clear()
            assert client.get(name, account="shop", **query).status == 200
            counts.append(len(ledger.calls))
        return counts

    ledger.generate(key, times=520)
    before = reads()
    ledger.generate(key, times=520)
    assert reads() == before
    assert "opening +$10.00" in client.get("ledger", account="shop", type="credit").text
    searched = list(every_page(client, client.get("ledger", account="shop", type="key")))
    assert ["key.created" in page.text for page in searched] == [False, False, True]


def test_a_statement_adds_up_and_leads_to_the_next_month(client, ledger, key):
    ledger.generate(key)
    ledger.do(credit.adjust, "shop", -(10**9), "refund", "Sent back")
    ledger.now_ms += 20 * DAY_MS
    january = client.get("statement", account="shop", month="2027-01")
    sums = re.findall(r"(?:Opening|Closing|Plus|Less) \w+ (\S+)", january.text)
    assert sums == ["$0.00", "$10.00", "-$1.00", "$0.00022", "$8.99978"]
    february = client.get(january.links("Later")[0]).text
    assert "February 2027 so far Earlier" in february and "Opening balance $8.99978" in february


def test_an_unreachable_ledger_gives_a_page_that_says_so(client, ledger, key):
    def fail(operation):
        raise TableError("ExpiredTokenException")

    ledger.fault = fail
    for name in ("", *ACCOUNT_PAGES):
        page = client.get(name, account="shop")
        assert page.status == 503 and "The ledger cannot be read ExpiredTokenException" in page.text
    ledger.fault = None
    assert client.get(page.links("Try again")[0]).status == 200


def test_a_mistyped_query_never_breaks_a_page(client, ledger, key):
    ledger.generate(key)
    fields = {
        "": "search after notice",
        "account": "account holds self page",
        "usage": "since until by start",
        "ledger": "since until type resource key after",
        "budgets": "after",
        "keys": "after",
        "statement": "month",
        "refusals": "request code key",
        "generation": "id account",
        "find": "id",
        "new-key": "key",
        "revoke-key": "key",
    }
    texts = ["", "\0", "-1", "<b>", "é" * 1100, "0001-01-01", "0000-01", "9999-12", "999999w", "gen_#", "req_", "²"]
    broken = [
        (page, field, text[:12])
        for page, names in fields.items()
        for field in names.split()
        for text in texts
        if client.get(page, **{"account": "shop", field: text}).status >= 500
    ]
    assert not broken


def test_a_cut_call_and_its_refund_are_on_the_receipt_the_ledger_and_the_statement(ledger, client):
    cut = {"estimated": True, "cut": "deadline", "provider_request_id": "<b>theirs</b>"}
    generation_id = ledger.generate(ledger.open("acme"), **cut)
    ledger.do(credit.refund, generation_id, reason="our fault")
    receipt = client.get("generation", account="acme", id=generation_id).text
    assert "until its deadline" in receipt and "<b>theirs</b>" in receipt and "Refunded our fault $" in receipt
    assert "credit.refunded" in client.get("ledger", account="acme", type="credit").text
    statement = client.get("statement", account="acme").text
    assert f"Refund of {generation_id} · our fault" in statement and "Closing balance $10.00" in statement


def test_the_budgets_page_says_where_output_is_fitted(ledger, client):
    ledger.open("acme")
    assert "Output is fitted" not in client.get("budgets", account="acme").text
    ledger.do(accounts.create_resource, "acme", "bot", Amendment(fit_output=True))
    assert "Output is fitted" in client.get("budgets", account="acme").text
