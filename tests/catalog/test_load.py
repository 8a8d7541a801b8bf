"""A catalog as people save it loads like a clean one, or fails with the line and the cause."""

import time
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farebox.catalog import load_catalog
from farebox.catalog.load import parse_catalog
from farebox.errors import Invalid

CLEAN = """\
# Café prices
markup_percent = 12.5

[providers.acme]
base_url = "https://api.acme.example/v1"
protocols = ["chat", "responses"]
auth_header = "authorization"
api_key = "env:ACME_KEY"
ask_for_stream_usage = true

[models."acme/small"]
provider = "acme"
upstream_model = "small-1"
display_name = "Modèle léger"
context_window = 200_000

[models."acme/small".price]
input = 1.25
output = 0.100000000000000001
fees = { web_search = 0.01 }
multipliers = { priority = 2 }

[[models."acme/small".parameters]]
name = "temperature"
type = "number"

[[models."acme/small".parameters]]
name = "seed"
type = "integer"
default = 7

[profiles.auto]
models = [
  "acme/small",
]

[aliases]
small = "acme/small"
"""
SECRET = "sk-proj-Zx81QmT4vLw0Rk7YbN2cHs9d"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "catalog.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_catalog(path)

    return load


def refusal(load, content):
    with pytest.raises(Invalid) as caught:
        load(content)
    return str(caught.value)


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte order mark": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "no last newline": CLEAN.rstrip(),
    "tabs and trailing spaces": CLEAN.replace("\n", " \n\t"),
    "single quotes": CLEAN.replace('"', "'"),
    "quoted prices": CLEAN.replace("1.25", '"1.25"').replace("0.100000000000000001", '"0.100000000000000001"'),
    "exponent": CLEAN.replace("1.25", "125e-2"),
    "slash after the URL": CLEAN.replace("/v1", "/v1/"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_catalog_loads_the_same_however_it_was_saved(load, content):
    model = load(content).models["acme/small"]
    assert (model.entry.price.input, model.entry.price.output) == (Decimal("1.25"), Decimal("0.100000000000000001"))
    assert model.entry.display_name == "Modèle léger"
    assert model.markup_percent == Decimal("12.5")
    assert model.provider.base_url == "https://api.acme.example/v1"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252", "mac-roman"])
@pytest.mark.parametrize("text", [CLEAN, CLEAN.replace("é", "e", 1)])
def test_another_encoding_is_named_as_the_cause(load, encoding, text):
    assert "the file is not UTF-8" in refusal(load, text.encode(encoding))


def test_utf_16_with_no_mark_and_no_accents_is_named_too(load):
    assert "line 1: the file is not UTF-8" in refusal(load, 'brand = "a"\n'.encode("utf-16-le"))


MISTAKES = [
    ("input = 1.25", "input = 1,25", "a number has no comma"),
    ("input = 1.25", 'input = "1,25"', "price.input: write a plain number"),
    ("input = 1.25", "input = $1", "no currency sign"),
    ("input = 1.25", 'input = "$1"', "no currency sign"),
    ("input = 1.25", "input = 1.25 USD", "no currency sign"),
    ("input = 1.25", "input = .25", "a zero before the decimal point"),
    ("input = 1.25", "input =", "the value is missing"),
    ("input = 1.25", "input: 1.25", "an equals sign"),
    ("input = 1.25", "input\u00a0= 1.25", "no-break space"),
    ("input = 1.25", "input = -1", "from 0 to"),
    ("input = 1.25", "input = nan", "from 0 to"),
    ("input = 1.25", "input = true", "write a plain number"),
    ("input = 1.25", "inptu = 1.25", 'unknown key; did you mean "input"?'),
    ("input = 1.25", "Input = 1.25", 'did you mean "input"?'),
    ("input = 1.25", "zzz = 1.25", "the keys here are input, output, cache_read"),
    ("input = 1.25", "<<<<<<< HEAD", "merge conflict"),
    ("# Café prices", "```toml", "Markdown fence"),
    ("output = 0.100000000000000001", "input = 2", "defined twice"),
    ("0.01 }", "0,01 }", "a number has no comma"),
    ("0.01 }", '"free" }', "price.fees.web_search: write a plain number"),
    ("priority = 2", "Priority = 2", "lower case"),
    ("12.5", "12.5%", "write a plain number"),
    ("200_000", "200,000", "200_000 for thousands"),
    ("200_000", "200 000", "no spaces"),
    ("200_000", "200.000", "whole number"),
    ("200_000", '"200000"', "no quotes"),
    ("200_000", "200k", "plain number"),
    ('"small-1"', "\u201csmall-1\u201d", "not curly"),
    ('"small-1"', "small-1", "put text in quotes"),
    ('"small-1"', '"small-1', "a quote is not closed"),
    ('"small-1"', '""', "cannot be empty"),
    ("usage = true", "usage = True", "in lower case"),
    ("usage = true", 'usage = "true"', "true or false, without quotes"),
    ('"responses"', '"response"', '"moderations", "rerank"; did you mean "responses"?'),
    ('["chat", "responses"]', '"chat"', "write a list"),
    ('"authorization"', '"Authorization"', 'did you mean "authorization"?'),
    ('provider = "acme"', 'provider = "acne"', 'there is no provider "acne"; did you mean "acme"?'),
    ('[models."acme/small"]', "[models.acme/small]", "put the id in quotes"),
    ("[aliases]", "[alias]", 'did you mean "aliases"?'),
    ("/v1", "/v1/chat/completions", "end the URL where"),
    ('"integer"', '"int"', "parameters[1].type: choose from"),
    ("default = 7", 'default = "7"', "only text takes quotes"),
    ('  "acme/small",', '  "acme/smal",', 'there is no model "acme/smal"; did you mean "acme/small"?'),
    ("small = ", "small-4.1 = ", "quote an alias that has a dot"),
]


@pytest.mark.parametrize(("right", "wrong", "cause"), MISTAKES, ids=[wrong for _, wrong, _ in MISTAKES])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_a_mistake_fails_with_its_line_and_cause(load, right, wrong, cause, newline):
    line = CLEAN[: CLEAN.index(right)].count("\n") + 1
    message = refusal(load, CLEAN.replace(right, wrong, 1).replace("\n", newline))
    assert f"catalog.toml, line {line}: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"env:ACME_KEY"', f'"{SECRET}"'),
        ('"env:ACME_KEY"', f'"env:{SECRET}"'),
        ('"env:ACME_KEY"', SECRET),
        ('"authorization"', f'"Bearer {SECRET}"'),
        ("https://", f"https://:{SECRET}@"),
        ("/v1", f"/v1?key={SECRET}"),
        ('provider = "acme"', f'provider = "{SECRET}"'),
        ("api_key =", f"{SECRET} ="),
        ('small = "acme/small"', f'small = "{SECRET}"'),
        ("web_search = 0.01", f"{SECRET} = 1, {SECRET} = 1"),
        ("[aliases]", f"[{SECRET}]"),
    ],
)
def test_a_pasted_secret_is_refused_and_not_repeated(load, right, wrong):
    assert SECRET[-12:] not in refusal(load, CLEAN.replace(right, wrong, 1))


@pytest.mark.parametrize("value", ["1e" + "9" * 30, "9" * 5000, "[" * 5000], ids=["exponent", "digits", "depth"])
def test_an_absurd_value_is_refused(load, value):
    assert "too large" in refusal(load, CLEAN.replace("1.25", value))


ASSIGNMENTS = [number for number, line in enumerate(CLEAN.split("\n")) if " = " in line]
VALUES = ["0", "-1", "1.5", "inf", "true", '""', '"a\\nb"', "[]", "[1]", "[[]]", "{}", "{ a = {} }", "2027-01-01"]


@given(st.sampled_from(ASSIGNMENTS), st.sampled_from(VALUES) | st.text(max_size=8))
def test_any_value_loads_or_gets_one_line_that_names_a_line(number, value):
    lines = CLEAN.split("\n")
    lines[number] = f"{lines[number].partition(' = ')[0]} = {value}"
    try:
        parse_catalog("\n".join(lines), "catalog.toml")
    except Invalid as error:
        assert str(error).startswith("catalog.toml, line ")
        assert "\n" not in str(error)


def test_five_thousand_models_load_quickly_and_the_last_line_is_found(load):
    entry = CLEAN[CLEAN.index("[models") : CLEAN.index("[[models")]
    text = CLEAN + "".join(entry.replace("acme/small", f"acme/m{number}") for number in range(4999))
    started = time.process_time()
    assert len(load(text).models) == 5000
    last_line = text.count("\n") + 1
    assert f"line {last_line}: " in refusal(load, text + "cache_red = 1\n")
    assert time.process_time() - started < 5
