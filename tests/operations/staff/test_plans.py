"""What a list changes, what it leaves alone, and how a run that is cut short resumes."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farebox.dynamo.protocol import OutcomeUnknown, TableError
from farebox.errors import Conflict, Invalid
from farebox.ledger.repair.verify import verify_account
from farebox.ledger.rules.keys import hash_of, id_of
from farebox.operations import accounts, keys, terms
from farebox.operations.staff.new_keys import KeyFile
from farebox.operations.staff.roster import export_csv
from farebox.operations.terms import Amendment, LimitChange
from tests.operations.staff.conftest import Company
from tests.support.console import HOSTILE_NAMES

LIST = """name,team,per_day,per_week,per_month,models,status
ada,eng,20,,300,"a/*, b/x",
bo,eng,0,50,,,suspended
eng,,,,1000,,
"""
STANDING = {"eng": ",,,1000.00,,active", "ada": "eng,20.00,,300.00,a/*, b/x,active", "bo": "eng,0.00,50.00,,,suspended"}
CROWD = (
    "name,team,per_day\n" + "".join(f"t{n},,\n" for n in range(30)) + "".join(f"p{n},t{n % 30},5\n" for n in range(60))
)


def assert_sound(company):
    assert not company.do(verify_account, "co").differences


@pytest.mark.parametrize("file", ["name\nada\nbo\neng", "name,team,per_day,models,status\nada,,,,\nbo\neng,,,,"])
def test_a_missing_column_or_an_empty_cell_changes_nothing(company, file):
    company.apply(LIST)
    plan = company.apply(file)
    assert not plan["steps"] and company.rows() == STANDING
    assert "'bo' (status suspended)" in plan["notes"][0] or "'ada' (per_day 20.00)" in plan["notes"][0]


def test_a_limit_goes_only_when_a_cell_says_so(company):
    company.apply(LIST)
    rate = Amendment(limit_changes=[LimitChange("requests", Decimal(5), "day"), LimitChange("budget", Decimal(9))])
    company.do(terms.amend, "co", "ada", rate)
    company.apply("name,team,per_day,models,status\nada,None,NONE,all,\nbo,,,,Active")
    assert company.rows() == STANDING | {"ada": ",,,300.00,,active", "bo": "eng,0.00,50.00,,,active"}
    assert len(company.do(accounts.show, "co", "ada")["limits"]) == 3
    assert_sound(company)


def test_the_plan_notes_new_people_whom_nothing_limits(company):
    company.apply(LIST)
    (note,) = company.plan("name,team,per_day\nx,eng,\ny,,5\nz,,").findings.notes
    assert note.endswith("no budget, of their own or their team's: 'z'")


def test_every_mistake_is_named_with_its_row(company):
    company.apply(LIST + "gone\nshut\n")
    for name in ("gone", "shut"):
        company.do(terms.amend, "co", name, Amendment(status="closed"))
    lines = ["x,,ten,", "x,,,", "ADA,,,", "y,sales,,", "z,z,,", "w,ada,,", "eng,x,,", "gone,,,active", "bo,,,closed"]
    found = company.mistakes("\n".join(["Staff", "", "name,team,per_day,status", *lines, "v,,,left", "u,shut,,"]))
    causes = ["not an amount", "in row 4 too", "nearly 'ada'", "no team 'sales'", "its own team", "is in team 'eng'"]
    causes += ["has members", "closing is final", "cannot close", "not a status", "'shut' is closed"]
    for row, (mistake, cause) in enumerate(zip(found, causes, strict=True), 4):
        assert mistake.startswith(f"{row}: ") and cause in mistake


def test_only_prune_suspends_the_missing_and_it_spares_a_listed_members_team(company):
    company.apply(LIST + "cy,eng,,,,,\n")
    assert company.apply("name\nada")["missing"] == ["cy"]
    assert company.rows()["cy"] == "eng,,,,,active"
    company.apply("name\nada", prune=True)
    assert company.rows() == STANDING | {"cy": "eng,,,,,suspended"}
    assert company.do(accounts.show, "co", "default")["status"] == "active"


def test_a_boost_is_neither_exported_nor_undone(company):
    company.apply(LIST)
    company.do(terms.boost, "co", "ada", 7 * 10**9, company.now_ms + 10**7)
    assert company.rows() == STANDING
    company.apply("name,per_day\nada,21")
    assert company.do(accounts.show, "co", "ada")["limits"][0]["limit_usd"] == "28.00"


def test_an_export_applies_cleanly_here_and_to_an_empty_account(company):
    names = [*HOSTILE_NAMES, "=1+1", "007", "1e5", "'t Hooft", "''", "TRUE", "MARCH1", "#N/A", "name", "a;b", "old"]
    company.do(accounts.create_resource, "co", "none")
    for name, amount in zip(names, ["2.500", "1.125", "0.000000001", "1E+3"] * 9, strict=False):
        limits = [LimitChange("budget", Decimal(amount), "week")]
        company.do(accounts.create_resource, "co", name, Amendment(limit_changes=limits, parent="none", models=("*",)))
    exported = company.do(export_csv, "co")
    assert not company.apply(exported, prune=True)["steps"]
    company.do(terms.amend, "co", "old", Amendment(status="closed", models=("a b,c",)))
    exported = company.do(export_csv, "co")
    assert not company.apply(exported)["steps"]
    (other := Company()).apply(exported)
    assert other.rows() == {name: row for name, row in company.rows().items() if name != "old"}


@st.composite
def shapes(draw):
    names = draw(st.permutations("abcde"))
    teams = names[: draw(st.integers(1, 3))]
    return {name: "" if name in teams else draw(st.sampled_from(["", *teams])) for name in draw(st.permutations(names))}


@settings(max_examples=40)
@given(st.lists(shapes(), min_size=2, max_size=3))
def test_any_shape_of_teams_can_become_any_other(lists):
    company = Company()
    for budget, shape in enumerate(lists):
        rows = "".join(f"{name},{team or 'none'},{budget}\n" for name, team in shape.items())
        company.apply("name,team,per_day\n" + rows)
        assert company.rows() == {name: f"{team},{budget}.00,,,,active" for name, team in shape.items()}
    assert_sound(company)


def test_each_person_gets_one_key_ever(company):
    company.apply(LIST)
    assert company.apply(LIST + "default,,,,,,\n", with_keys=True)["counts"]["keys"] == 2
    for key in company.do(keys.list_keys, "co"):
        company.do(keys.revoke_key, key["id"])
    assert company.plan(LIST + "cy,,,,,,", with_keys=True).key_takers == ["cy"]


def test_a_change_made_after_the_plan_is_not_overwritten(company):
    company.apply(LIST)
    plan = company.plan("name,per_day\nada,99")
    company.do(terms.amend, "co", "ada", Amendment(status="suspended"))
    with pytest.raises(Conflict, match="'ada' was changed after the plan"):
        company.carry_out(plan)


def test_a_long_list_takes_a_few_calls_for_every_twenty_people(company):
    company.calls.clear()
    company.apply("name,team\neng,\n" + "".join(f"p{number},eng\n" for number in range(380)), with_keys=True)
    assert company.calls.count("TransactWriteItems") == 21 and len(company.calls) < 80


class CutOff(Company):
    """Fails one transaction, before or after it lands, and checks the size of each."""

    left = -1

    async def call(self, operation, request):
        if operation == "TransactWriteItems":
            assert len(request["TransactItems"]) <= 100
            self.left -= 1
            if self.left == 0:
                if self.lands:
                    await super().call(operation, request)
                raise self.error
        return await super().call(operation, request)


@pytest.mark.parametrize("transaction", [1, 2, 4])
@pytest.mark.parametrize(("lands", "error"), [(False, TableError), (True, TableError), (True, OutcomeUnknown)])
def test_a_run_that_is_cut_short_resumes_and_loses_no_key(tmp_path, transaction, lands, error):
    company, path = CutOff(), tmp_path / "keys.csv"
    company.left, company.lands, company.error = transaction, lands, error()

    def run():
        plan = company.plan(CROWD, with_keys=True)
        company.carry_out(plan, KeyFile(path, "co").secrets_for(plan.key_takers))

    def live_and_kept():
        kept = [line.split(",") for line in path.read_text().splitlines()[1:]]
        live = {(key["resource"], key["id"]) for key in company.do(keys.list_keys, "co")}
        return live, {(name, id_of(hash_of(secret))) for name, secret, *_ in kept}

    if error is TableError:
        with pytest.raises(TableError):
            run()
        live, kept = live_and_kept()
        assert live < kept
    run()
    live, kept = live_and_kept()
    assert live == kept and len(live) == 60
    assert_sound(company)


def test_the_key_file_is_private_and_only_added_to(tmp_path):
    path = tmp_path / "keys.csv"
    path.touch(0o666)
    first = KeyFile(path, "co").secrets_for(["=a", "b"])
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_bytes(torn := path.read_bytes() + b'"c,fb_12')
    second = KeyFile(path, "co").secrets_for(["=a", "c"])
    assert second["=a"] == first["=a"] and path.read_bytes().startswith(torn)
    assert KeyFile(path, "co").secrets_for(["c"])["c"] == second["c"]
    assert KeyFile(path, "other").secrets_for(["b"])["b"] != first["b"]


def test_no_other_file_is_taken_for_a_key_file(tmp_path):
    (tmp_path / "staff.csv").write_text(LIST)
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    for name in ("staff.csv", "link", ".", "no/keys.csv"):
        with pytest.raises(Invalid):
            KeyFile(tmp_path / name, "co")


def test_a_secret_that_is_someone_elses_is_not_issued_again(company):
    taken = company.do(keys.create_key, "co")
    with pytest.raises(Conflict, match=taken["id"]):
        company.carry_out(company.plan("name\nada", with_keys=True), {"ada": taken["key"]})
    assert company.do(keys.show_key, taken["id"])["resource"] == "default"
