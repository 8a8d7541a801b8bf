import asyncio
import csv
import io

import pytest
from openpyxl import Workbook

from farebox.ledger.rules.keys import new_secret
from farebox.operations import accounts
from farebox.operations.staff.applying import apply_plan
from farebox.operations.staff.planning import plan_list
from farebox.operations.staff.roster import export_csv
from tests.support.console import MemoryLedger


class Company(MemoryLedger):
    """The account `co`, in memory."""

    def __init__(self):
        super().__init__()
        self.do(accounts.create_account, "co")

    def plan(self, file, **options):
        return self.do(plan_list, "co", file.encode() if isinstance(file, str) else file, **options)

    def mistakes(self, file):
        plan = self.plan(file)
        assert not (plan.steps and plan.findings.mistakes)
        return [f"{mistake['row']}: {mistake['message']}" for mistake in plan.view()["mistakes"]]

    def carry_out(self, plan, secrets=None):
        async def run():
            given = secrets or {name: new_secret() for name in plan.key_takers}
            return [done async for done in apply_plan(self.store, plan, given)]

        return asyncio.run(run())

    def apply(self, file, **options):
        plan = self.plan(file, **options)
        assert not plan.findings.mistakes
        self.carry_out(plan)
        assert not self.plan(file, **options).steps
        return plan.view()

    def rows(self):
        """By name: team, per_day, per_week, per_month, models and status, with commas between."""
        _, *rows = csv.reader(io.StringIO(self.do(export_csv, "co")))
        return {name: ",".join(cells) for name, *cells in rows if name != "default"}


@pytest.fixture
def company():
    return Company()


def xlsx(rows, adjust=None):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    if adjust:
        adjust(book.active)
    book.save(file := io.BytesIO())
    return file.getvalue()
