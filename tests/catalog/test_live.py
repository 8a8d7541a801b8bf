"""What a gateway serves as catalogs are published and time passes, on a table in memory and a clock that is set."""

import asyncio
import secrets
from contextlib import asynccontextmanager

import pytest

from farebox.catalog.halves import check_is_whole
from farebox.catalog.load import parse_catalog
from farebox.dynamo.protocol import TableError
from farebox.errors import Conflict, Invalid
from farebox.gateway.catalogs.live import CHECK_MS, LiveCatalog
from farebox.gateway.catalogs.own import OwnCatalog
from farebox.ledger import catalogs
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.store import Store
from farebox.operations.catalog import published
from tests.memory_table import MemoryDynamo
from tests.support.catalog import MODEL, standard_catalog
from tests.support.processes import ROOT


def priced(usd, more=""):
    return standard_catalog("https://api.example/v1").replace("input = 1,", f"input = {usd},{more}")


class World:
    def __init__(self, folder):
        self.file, self.now_ms = folder / "catalog.toml", ms_of("2040-01-01T12:00:00Z")
        self.calls, self.is_down, self.is_open = [], False, asyncio.Event()
        self.is_open.set()
        self._tables = MemoryDynamo()
        self.store = Store(self, "LedgerTable", "StateTable", lambda: self.now_ms)

    async def call(self, operation, request):
        self.calls.append(operation)
        if self.is_down:
            raise TableError("down")
        reply = await self._tables.call(operation, request)
        await self.is_open.wait()
        return reply

    async def publish(self, text):
        self.file.write_text(text)
        return await published.publish(self.store, await published.propose_file(self.store, self.file))

    async def roll_back(self, number=None):
        return await published.publish(self.store, await published.propose_rollback(self.store, number))

    @asynccontextmanager
    async def gateway(self):
        live = LiveCatalog(OwnCatalog("bundled", text=priced(1)), self.store)
        await live.start()
        yield live
        await live.stop()

    async def after_a_check(self, live):
        self.now_ms += CHECK_MS
        await live.wait_until_known()
        return price(live)


def price(live):
    return live.current().models[MODEL].price.input


@pytest.fixture
def run(tmp_path):
    return lambda story: asyncio.run(story(World(tmp_path)))


def test_each_rollback_goes_further_back_until_the_bundled_catalog_serves(run):
    async def story(world):
        async with world.gateway() as live:
            assert (price(live), live.current().version[:5]) == (1, "file-")
            for usd in (2, 3, 4):
                await world.publish(priced(usd))
            assert (await world.after_a_check(live), live.current().version) == (4, "3")
            for usd in (3, 2, 1):
                await world.roll_back()
                assert await world.after_a_check(live) == usd
            with pytest.raises(Invalid, match="own file already"):
                await world.roll_back()
            await world.roll_back(2)
            assert (await world.after_a_check(live), live.current().version) == (3, "7")
        assert [each["restores"] for each in await published.history(world.store, 6)] == [2, 0, 1, 2, None, None]

    run(story)


def test_requests_cause_no_read_between_checks_and_wait_for_none_after_a_freeze(run):
    async def story(world):
        async with world.gateway() as live:
            await world.publish(priced(2))
            world.calls.clear()
            assert [price(live) for _ in range(100)] == [1] * 100
            world.now_ms += 3_600_000
            assert (price(live), world.calls) == (1, [])
            async with asyncio.timeout(30):
                while price(live) != 2:
                    await asyncio.sleep(0.001)
            assert world.calls == ["Query"]

    run(story)


def test_an_answer_that_a_freeze_held_up_is_not_trusted(run):
    async def story(world):
        async with world.gateway() as live:
            held_up = world.is_open = asyncio.Event()
            world.now_ms += CHECK_MS
            checking = asyncio.create_task(live.wait_until_known())
            await asyncio.sleep(0.01)
            world.is_open = asyncio.Event()
            world.is_open.set()
            await world.publish(priced(2))
            world.now_ms += 3_600_000
            world.calls.clear()
            held_up.set()
            await checking
            await asyncio.sleep(0)
            assert world.calls == ["Query"]

    run(story)


def test_the_last_good_catalog_outlasts_an_outage_and_a_version_that_cannot_be_loaded(run):
    async def story(world):
        await world.publish(priced(2))
        async with world.gateway() as live:
            assert price(live) == 2
            await catalogs.append(world.store, catalogs.Version(number=2, id="a", at=""), priced(3, "novel = 1,"))
            await catalogs.append(world.store, catalogs.Version(number=3, id="b", at="", text="damaged"), None)
            assert await world.after_a_check(live) == 2
            async with world.gateway() as cold:
                assert price(cold) == 2
            assert (await world.publish(priced(4)))["version"] == 4
            world.is_down = True
            assert await world.after_a_check(live) == 2
            async with world.gateway() as cold:
                assert not cold.is_known
            world.is_down = False
            assert await world.after_a_check(live) == 4

    run(story)


def test_a_price_starts_at_midnight_utc_with_no_read(run):
    async def story(world):
        await world.publish(priced(2, " starting = { 2040-01-02 = { input = 5 } },"))
        async with world.gateway() as live:
            world.is_down, world.now_ms = True, ms_of("2040-01-02T00:00:00Z") - 1
            before = live.current()
            world.now_ms += 1
            assert (price(live), before.models[MODEL].price.input, live.current().version) == (5, 2, "1")

    run(story)


def test_a_catalog_of_megabytes_goes_in_pieces_and_comes_back_whole(run):
    text = "".join(f"# {secrets.token_hex(50)}\r\n" for _ in range(15_000)) + priced(2)

    async def story(world):
        await world.publish(text)
        assert (await published.text_of(world.store, 1), world.calls.count("PutItem") > 10) == (text, True)
        async with world.gateway() as live:
            assert price(live) == 2

    run(story)


def test_of_two_publishers_who_saw_the_same_version_one_is_refused(run):
    async def story(world):
        world.file.write_text(priced(2))
        slower = await published.propose_file(world.store, world.file)
        await world.publish(priced(3))
        with pytest.raises(Conflict):
            await published.publish(world.store, slower)
        assert (await published.serving_catalog(world.store)).models[MODEL].price.input == 3

    run(story)


def test_the_changes_shown_are_those_of_today_and_of_later_days(run):
    async def story(world):
        first = await world.publish(priced(2) + f'[aliases]\nold = "{MODEL}"\nsmall = "{MODEL}"\n')
        assert tuple(first["changes"][1].values()) == (MODEL, "added", None, "input 2.00, output 2.00", None)
        text = priced(3, " starting = { 9000-01-01 = { output = 4 } },") + f'[aliases]\nsmall = "{MODEL}"\n'
        report = await world.publish("markup_percent = 10\n" + text)
        assert [tuple(row.values()) for row in report["changes"]] == [
            (MODEL, "markup_percent", "0.00", "10.00", None),
            (MODEL, "input", "2.00", "3.00", None),
            ("old", "removed", f"leads to {MODEL}", None, None),
            (MODEL, "output", "2.00", "4.00", "9000-01-01"),
        ]

    run(story)


def is_taken(text, earlier_text):
    try:
        check_is_whole(text, parse_catalog(text, "a"), earlier_text, "a")
    except Invalid:
        return False
    return True


def test_no_first_part_of_an_edited_file_is_taken_for_the_whole():
    shipped = (ROOT / "catalog.toml").read_text()
    head = shipped[: shipped.index("# farebox/auto")]
    earlier = head + shipped[shipped.index('[models."openrouter/z-ai') :].replace("as_of = 2027-01-02\n", "")
    earlier += earlier[len(head) :].replace('z-ai/glm-5.4"', 'z-ai/glm-6"')
    edited = earlier.replace("input = 1.54", "input = 2.5")
    assert [size for size in range(len(head), len(edited) + 1) if is_taken(edited[:size], earlier)] == [
        len(edited) - 1,
        len(edited),
    ]


def test_the_end_of_a_file_is_removed_on_purpose_by_marking_the_new_end():
    longer = priced(1) + f'[aliases]\nsmall = "{MODEL}"\n'
    assert (is_taken(priced(1), longer), is_taken(priced(1) + "# end\n", longer)) == (False, True)
    assert (is_taken(longer, priced(1) + "# end\n"), is_taken(longer, priced(1))) == (False, True)
