"""docs/teams.md tells the truth: who is served, what is left, and what each team pays."""

import csv
import json
import re
from decimal import Decimal

import pytest

from tests.project.test_docs import blocks, run_page
from tests.support.processes import ROOT

PAGE = ROOT / "docs/teams.md"


@pytest.mark.shell
@pytest.mark.timeout(300)
def test_a_spreadsheet_becomes_a_chargeback(tmp_path):
    outputs = run_page(PAGE, tmp_path)

    def printed_by(command):
        (output,) = [output for code, output in outputs if command in code]
        return output

    assert printed_by("chat_as() {").splitlines() == ["ada 200", "grace 200", "linus 200"]
    assert printed_by("--prune --yes").splitlines()[-3:] == ["ada 200", "grace 200", "linus 403"]
    assert "Nothing to change" in printed_by("today.csv")

    rows = csv.DictReader((tmp_path / "chargeback.csv").read_text("utf-8-sig").splitlines())
    teams = {row["team"]: (int(row["requests"]), Decimal(row["charge_usd"])) for row in rows}
    price = teams["platform"][1] / 3
    # Grace's first call stays with platform, and the leaver's with research.
    assert price > 0 and teams == {"platform": (3, 3 * price), "research": (2, 2 * price)}
    closing = re.search(r"Closing balance\s+\$([\d,.]+)", printed_by("farebox statement"))[1]
    assert Decimal(closing.replace(",", "")) == 5000 - 5 * price

    left = re.fullmatch(r"\$([\d.]+) left today\n", printed_by("FAREBOX_KEY=$(key_of ada)"))[1]
    assert Decimal(left) in [20 + 30 - calls * price for calls in (2, 1, 0)]  # Midnight may pass meanwhile.
    assert printed_by("chmod +x") == f"${left[:5]} left today\n"
    command = json.loads(blocks(PAGE, "json")[0].content)["statusLine"]["command"]
    assert (tmp_path / command.removeprefix("~/")).is_file()
