"""Prices that start on a date and models that retire on one: as a file says them, and as `catalog add` writes them."""

from datetime import date
from decimal import Decimal

import pytest

from farebox.catalog import load_catalog
from farebox.catalog.load import parse_catalog
from farebox.errors import Invalid
from farebox.operations.catalog.add import Choices, add_models
from farebox.operations.catalog.drift import price_drift
from tests.support.catalog import MODEL, standard_catalog

JANUARY, MARCH = date(2027, 1, 2), date(2027, 3, 1)
HEAD = standard_catalog("https://api.example/v1").replace("price = { input = 1, output = 2 }\n", "")
PRICE = f'[models."{MODEL}".price]\ninput = 1\noutput = 2\nfees = {{ web_search = 0.5 }}\n'
SOL = "openai/gpt-6.2-sol"


def starting(day, lines):
    return f'[models."{MODEL}".price.starting.{day}]\n{lines}\n'


def test_each_date_changes_only_its_own_keys_in_any_order_and_through_routes():
    dates = starting("2031-06-01", "output = 8") + starting("2030-01-01", "input = 3\nfees = { mcp = 1 }")
    head = HEAD.replace("[providers.fake]", "[providers.fake]\nsurcharge_percent = 10")
    catalog = parse_catalog(f'{head}retires_on = 2031-01-01\n{PRICE}{dates}[profiles.auto]\nmodels = ["{MODEL}"]', "a")

    def on(*day):
        (model,) = catalog.on(date(*day)).profiles["farebox/auto"]
        assert model is catalog.on(date(*day)).models[MODEL]
        return f"{model.price.input} {model.price.output} {sorted(model.price.fees)} {model.entry.status}"

    assert on(2029, 12, 31) == "1.1 2.2 ['web_search'] active"
    assert on(2030, 1, 1) == "3.3 2.2 ['mcp', 'web_search'] active"
    assert on(2031, 1, 1) == "3.3 2.2 ['mcp', 'web_search'] retired"
    assert on(2031, 6, 1) == "3.3 8.8 ['mcp', 'web_search'] retired"


def test_a_catalog_loads_as_of_today():
    catalog = parse_catalog(
        HEAD + PRICE + starting("2020-01-01", "input = 5") + starting("9999-01-01", "input = 7"), "a"
    )
    assert (catalog.models[MODEL].price.input, catalog.later_days) == (5, [date(9999, 1, 1)])


@pytest.mark.parametrize(
    ("day", "line", "cause"),
    [
        ("march", "input = 3", "line 16: .*write a date"),
        ("2030-02-30", "input = 3", "write a date"),
        ("9999-01-01", "inptu = 3", 'line 17: .*did you mean "input"'),
        ("9999-01-01", "input = -3", "line 17: .*give a number from 0"),
        ("9999-01-01", "multipliers = { Fast = 3 }", "lower case"),
        ("9999-01-01", "long_context = { input = 3 }", "missing key"),
        ("9999-01-01", "starting = {}", "beside the others"),
    ],
)
def test_a_mistake_in_a_later_price_is_found_at_once(day, line, cause):
    with pytest.raises(Invalid, match=cause):
        parse_catalog(HEAD + PRICE + starting(day, line), "a")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "catalog.toml"


def add(file, model_id, day=JANUARY, **choices):
    add_models(file, [model_id], Choices(max_output_tokens=1000, **choices), day)
    return load_catalog(file).on(day)


def drift(file, day=JANUARY):
    return {row["key"]: (row["catalog"], row["listed"]) for row in price_drift(load_catalog(file), day)["drift"]}


def test_add_writes_an_announced_price_and_a_known_retirement(file):
    add(file, SOL)
    catalog = add(file, "openai/gpt-4o-mini-2024-07-18")
    assert [catalog.on(day).models[SOL].price.multipliers["ultrafast"] for day in (JANUARY, MARCH)] == [3, 6]
    assert catalog.models["openai/gpt-4o-mini-2024-07-18"].entry.retires_on == date(2027, 1, 14)
    assert "reprice" not in file.read_text()


def test_another_host_does_not_take_the_makers_retirement_but_any_model_can_be_given_one(file):
    azure = {"base_url": "https://a.openai.azure.com/openai/v1"}
    assert add(file, "azure/gpt-4o-mini", **azure).models["azure/gpt-4o-mini"].entry.retires_on is None
    assert add(file, "azure/gpt-4o-mini", retires_on=MARCH).models["azure/gpt-4o-mini"].entry.retires_on == MARCH


def test_missing_dates_are_drift_that_repricing_ends(file):
    add(file, SOL)
    add(file, "openai/gpt-4o-mini")
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(line for line in lines if not line.startswith(("starting", "retires_on"))))
    assert drift(file) == {
        "starting.2027-03-01.multipliers.ultrafast": ("3.00", "6.00"),
        "retires_on": (None, "2027-01-14"),
    }
    add(file, SOL, reprice=True)
    add(file, "openai/gpt-4o-mini", reprice=True)
    assert drift(file) == drift(file, MARCH) == {}


@pytest.mark.parametrize("day", [JANUARY, MARCH])
def test_repricing_keeps_what_a_past_date_set_and_the_source_does_not_list(file, day):
    add(file, SOL)
    kept = "".join(line for line in file.read_text().splitlines(keepends=True) if not line.startswith("starting"))
    file.write_text(f'{kept}\n[models."{SOL}".price.starting.2026-01-01]\ninput = 99\naudio_input = 7.5\n')
    price = add(file, SOL, day, reprice=True).on(MARCH).models[SOL].price
    assert (price.input, price.audio_input, price.multipliers["ultrafast"]) == (2, Decimal("7.5"), 6)
    assert drift(file, day) == {}
