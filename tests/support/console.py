"""A console on a ledger in memory with a clock of its own, and clients for it."""

import asyncio
import html
import os
import re
import shutil
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from decimal import Decimal
from urllib.parse import urlencode, urljoin

from farebox.console.server import serving
from farebox.console.visit import Place
from farebox.ledger.callers import Callers
from farebox.ledger.ending import record_end
from farebox.ledger.holding import place_hold
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.rules.keys import hash_of
from farebox.ledger.store import Store
from farebox.money import to_nanos, to_usd
from farebox.operations import accounts, credit, keys
from farebox.pricing.bill import MILLION, Bill, Line
from farebox.workers import streams
from tests.memory_table import MemoryDynamo
from tests.support.http import call

HOSTILE_NAMES = [
    "..",
    "a/../b?c=d&e#f%2F+g",
    "<script>document.title='run'</script>",
    "\"><img src=x onerror=alert(1)> '{{ 7*7 }}",
    "حساب  עברית 12",
    "W" * 100,
]

BILL = Bill((Line("input", 100, Decimal(1), MILLION), Line("output", 50, Decimal(2), MILLION)), Decimal(10))
"""Costs $0.0002 and charges $0.00022."""


class MemoryLedger:
    """`calls` lists the table's operations. While `fault` is set, each call is given to it first.

    While `reply_fault` is set, it is awaited once a call has taken effect, to delay or lose the reply.
    """

    def __init__(self, now="2027-01-15T12:00Z"):
        self.now_ms = ms_of(now)
        self.calls = []
        self.fault = self.reply_fault = None
        self._dynamo = MemoryDynamo()
        self.store = Store(self, "LedgerTable", "StateTable", self._tick)

    def _tick(self):
        self.now_ms += 1
        return self.now_ms

    async def call(self, operation, request):
        self.calls.append(operation)
        if self.fault:
            self.fault(operation)
        reply = await self._dynamo.call(operation, request)
        if self.reply_fault:
            await self.reply_fault(operation)
        return reply

    def do(self, operation, *arguments, **options):
        """`ledger.do(accounts.show, "acme")`."""
        return asyncio.run(operation(self.store, *arguments, **options))

    def open(self, account, credit_usd="10"):
        """Returns its key."""
        self.do(accounts.create_account, account)
        self.do(credit.grant, account, to_nanos(Decimal(credit_usd)), "opening")
        return self.do(keys.create_key, account)

    def generate(self, key, bill=BILL, model="fake/small", hold_usd="0.5", times=1, estimated=False, **details):
        """Requests as a gateway records them, left running if `bill` is None. Returns the last one's id."""

        async def generate(store):
            caller = await Callers(store).fresh(hash_of(key["key"]))
            for _ in range(times):
                about = {"model": model, "protocol": "chat", "request_id": f"req_{store.new_id()}"}
                hold = await place_hold(store, caller, to_nanos(Decimal(hold_usd)), **about)
                if bill:
                    charge = events.charge_of(bill, Decimal(hold_usd), estimated=estimated)
                    sums = {"charge_usd": to_usd(charge), "cost_usd": to_usd(bill.cost_nanos()), "estimated": estimated}
                    await record_end(store, hold.settled(store.now_ms(), bill=bill, **sums, **details))
                for table in (store.state, store.ledger):
                    assert not await streams.process(store, self._dynamo.take_records(table))
            return hold.placed.generation_id

        return self.do(generate)

    def serve(self, place=None):
        return serving(place or Place("local"), connect=lambda: nullcontext(self.store))


@dataclass(frozen=True)
class Page:
    url: str
    status: int
    headers: object
    html: str

    @property
    def text(self):
        """What a person reads, on one line."""
        inline = re.sub(r"</?(span|small|bdi|strong)\b[^>]*>", "", self.html)
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", inline)).split())

    @property
    def fields(self):
        """The inputs of the form that posts, as served."""
        form = self.html.partition("<main")[2].partition('method="post"')[2].partition("</form>")[0]
        return {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', form)}

    def links(self, label):
        found = re.findall(rf'<a [^>]*href="([^"]*)"[^>]*>{label}</a>', self.html)
        return [urljoin(self.url, html.unescape(target)) for target in found]


class Client:
    """Opens a console's link, keeps its cookie and follows redirects."""

    def __init__(self, link):
        self.link = link
        entry = call(link)
        self.root = urljoin(link, entry.headers["location"])
        self.cookie = entry.headers["set-cookie"].partition(";")[0]

    def get(self, page="", /, headers=None, **query):
        return self._send(urljoin(self.root, page) + (f"?{urlencode(query)}" if query else ""), None, headers)

    def submit(self, page, headers=None, **typed):
        return self._send(page.url, urlencode(page.fields | typed).encode(), headers)

    def search(self, text):
        token = re.search(r'name="form_token" value="([^"]*)"', self.get().html)[1]
        return self._send(urljoin(self.root, "search"), urlencode({"form_token": token, "id": text}).encode(), None)

    def _send(self, url, body, headers):
        form = {"content-type": "application/x-www-form-urlencoded"} if body else {}
        reply = call(url, body, headers={"cookie": self.cookie} | form | (headers or {}))
        if reply.status == 303:
            return self.get(reply.headers["location"])
        return Page(url, reply.status, reply.headers, reply.body.decode())


@contextmanager
def chromium():
    """The system's Chromium and driver. Selenium is given both, so it downloads nothing."""
    from selenium import webdriver

    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser and driver, "install Chromium and its driver: apt-get install chromium chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for feature in ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"):
        options.add_argument(f"--disable-{feature}")
    for flag in ("--headless", "--no-first-run", "--no-proxy-server", "--window-size=1280,900"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running
