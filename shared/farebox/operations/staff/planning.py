"""What it would take to make an account's resources match a list. Nothing here writes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from farebox.ledger.changes import read_purse
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.terms import DEFAULT_RESOURCE, Terms
from farebox.ledger.store import Store
from farebox.operations import Json
from farebox.operations.checks import quoted
from farebox.operations.keys import list_keys
from farebox.operations.staff.roster import read_roster
from farebox.operations.staff.rows import BUDGETS, NONE, Row, Settings, read_rows, settings_of, split_patterns, text_of
from farebox.operations.staff.table import Findings
from farebox.operations.terms import require_open

_FOOTER = re.compile(r"(grand |sub-? ?)?(totals?|sum):?|[-=_*`~]{3,}|(notes?|source):.*", re.I)
_NAMES_IN_A_NOTE = 5


class Stage(IntEnum):
    """In this order, teams are one level deep after every step, whoever changes places."""

    LEAVERS = 0
    TEAMLESS = 1  # Teams, and people in none.
    MEMBERS = 2
    FORMER_TEAMS = 3  # They can join a team once their members have gone.


@dataclass(frozen=True)
class Step:
    action: Literal["create", "update", "suspend"]
    name: str
    row: int | None
    stage: Stage
    changes: Settings
    before: Purse | None
    gets_key: bool = False

    def view(self) -> Json:
        old = settings_of(self.before.terms) if self.before else {}
        changes = {
            column: {"from": text_of(old.get(column)), "to": text_of(new)} for column, new in self.changes.items()
        }
        return {"action": self.action, "name": self.name, "row": self.row, "changes": changes, "key": self.gets_key}


@dataclass
class Plan:
    """One with mistakes has no steps."""

    account: str
    findings: Findings
    steps: list[Step] = field(default_factory=list)
    unchanged: int = 0
    missing: list[str] = field(default_factory=list)  # Active, and not in the list.

    @property
    def key_takers(self) -> list[str]:
        return [step.name for step in self.steps if step.gets_key]

    def view(self) -> Json:
        actions = Counter(step.action for step in self.steps)
        return {
            "account": self.account,
            "mistakes": [{"row": row, "message": message} for row, message in sorted(self.findings.mistakes)],
            "counts": {action: actions[action] for action in ("create", "update", "suspend")}
            | {"unchanged": self.unchanged, "keys": len(self.key_takers)},
            "steps": [step.view() for step in self.steps],
            "missing": self.missing,
            "notes": self.findings.notes,
        }


async def plan_list(store: Store, account: str, data: bytes, *, prune: bool = False, with_keys: bool = False) -> Plan:
    """With keys, each listed person who has never had one gets one."""
    plan = Plan(account, Findings())
    listed = read_rows(data, plan.findings)
    require_open(await read_purse(store, account))
    roster = await read_roster(store, account)
    rows = _by_name(listed, roster, plan.findings)
    before = {name: settings_of(purse.terms) for name, purse in roster.items()}
    blank = settings_of(Terms())
    changes = {name: _changes(row, before.get(name, blank), rows, roster) for name, row in rows.items()}
    after = before | {name: before.get(name, blank) | changes[name] for name in rows}
    teams = {settings["team"]: name for name, settings in after.items() if settings["team"]}  # With one member each.
    for name, row in rows.items():
        if cause := _objection(name, changes[name], before.get(name), after, teams):
            plan.findings.mistakes.append((row.number, cause))
    if plan.findings.mistakes:
        return plan

    keyed = {key["resource"] for key in await list_keys(store, account)} if with_keys else set()
    for name, row in rows.items():
        purse, is_closed = roster.get(name), after[name]["status"] == "closed"
        is_person = name not in teams and name != DEFAULT_RESOURCE and not (purse and purse.members)
        gets_key = with_keys and is_person and not is_closed and name not in keyed
        if is_closed or (purse and not changes[name] and not gets_key):
            plan.unchanged += 1
            continue
        stage = Stage.FORMER_TEAMS if purse and purse.members else Stage.MEMBERS
        stage = stage if after[name]["team"] else Stage.TEAMLESS
        plan.steps.append(
            Step("update" if purse else "create", name, row.number, stage, changes[name], purse, gets_key)
        )
    # Suspending a team that has no row would stop its members who do.
    spared = {DEFAULT_RESOURCE, *rows, *(after[name]["team"] for name in rows)}
    plan.missing = [name for name in roster if name not in spared and before[name]["status"] == "active"]
    for name in plan.missing if prune else ():
        plan.steps.append(Step("suspend", name, None, Stage.LEAVERS, {"status": "suspended"}, roster[name]))
    plan.findings.notes += _notes(plan, rows, after, teams)
    return plan


def _by_name(listed: list[Row], roster: Mapping[str, Purse], findings: Findings) -> dict[str, Row]:
    """A new name that only looks like another would give that person a second budget."""
    rows: dict[str, Row] = {}
    alike = {_folded(name): name for name in roster}
    for row in listed:
        other = row.name if row.name in roster else alike.setdefault(_folded(row.name), row.name)
        if row.name in rows:
            cause = f"{quoted(row.name)} is in row {rows[row.name].number} too: keep one"
        elif other != row.name:
            place = f"row {rows[other].number}" if other in rows else "the account"
            cause = f"{quoted(row.name)} is nearly {quoted(other)}, in {place}: spell it the same, or tell them apart"
        elif row.name not in roster and _FOOTER.fullmatch(row.name):
            cause = f"{quoted(row.name)} looks like a total or a footer: remove it, or create that resource first"
        else:
            rows[row.name] = row
            continue
        findings.mistakes.append((row.number, cause))
    return rows


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _changes(row: Row, before: Settings, rows: Mapping[str, Row], roster: Mapping[str, Purse]) -> Settings:
    asked = dict(row.settings)
    team = asked.get("team", "")
    if team.lower() == NONE and team not in rows and team not in roster:
        asked["team"] = None
    # A pattern with a separator in it is exported as it is, and reads back as several.
    if before["models"] and set(asked.get("models") or ()) == set(split_patterns(", ".join(before["models"]))):
        del asked["models"]
    return {column: value for column, value in asked.items() if value != before[column]}


def _objection(
    name: str, changes: Settings, before: Settings | None, after: Mapping[str, Settings], teams: Mapping[str, str]
) -> str | None:
    if changes and before and before["status"] == "closed":
        return f"{quoted(name)} is closed, and closing is final: remove the row, or use another name"
    if changes.get("status") == "closed":
        # With no such resource there is nothing to close, as when one account's list is applied to another.
        return (
            "a list cannot close, which is final: write suspended, or use `farebox resource close`" if before else None
        )
    if not (team := changes.get("team")):
        return None
    if team == name:
        return f"{quoted(name)} cannot be its own team: leave a team's `team` empty"
    if team not in after:
        return f"there is no team {quoted(team)}: check the spelling and capitals, or give the team a row of its own"
    if after[team]["status"] == "closed":
        return f"team {quoted(team)} is closed"
    if after[team]["team"]:
        return f"{quoted(team)} is in team {quoted(after[team]['team'])}, so it cannot have members of its own"
    if name in teams:
        return f"{quoted(name)} has members, such as {quoted(teams[name])}, so it cannot be in a team"
    return None


def _notes(plan: Plan, rows: Mapping[str, Row], after: Mapping[str, Settings], teams: Mapping[str, str]) -> list[str]:
    """What the plan's steps do not show, and might surprise."""

    def has_budget(name: str | None) -> bool:
        return name is not None and any(after[name][column] is not None for column in BUDGETS)

    blank = settings_of(Terms())
    kept = [
        f"{quoted(name)} ({column} {text_of(after[name][column])})"
        for name, row in rows.items()
        for column in (*row.empty, *({"status"} - {*row.empty, *row.settings}))
        if after[name][column] != blank[column]
    ]
    new_people = [step.name for step in plan.steps if step.action == "create" and step.name not in teams]
    unlimited = [quoted(name) for name in new_people if not has_budget(name) and not has_budget(after[name]["team"])]
    notes = {
        "an empty cell changes nothing (`none`, `all` or `active` would), so these stay": kept,
        "these are new and have no budget, of their own or their team's": unlimited,
    }
    return [f"{note}: {_some_of(names)}" for note, names in notes.items() if names]


def _some_of(names: list[str]) -> str:
    more = len(names) - _NAMES_IN_A_NOTE
    return ", ".join(names[:_NAMES_IN_A_NOTE]) + (f" and {more:,} more" if more > 0 else "")
