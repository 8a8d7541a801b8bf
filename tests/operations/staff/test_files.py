"""Reading a staff list as people and spreadsheets write it."""

import io
import time
from datetime import date
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from farebox.errors import Invalid
from tests.operations.staff.conftest import xlsx

SHEET = "xl/worksheets/sheet1.xml"
ROWS = [["name", "team", "per_day", "per_month"], ["Zoë", "eng", 12.5], ["eng", None, None, 1250]]


def rewritten(file, part, change):
    with ZipFile(io.BytesIO(file)) as old, ZipFile(result := io.BytesIO(), "w", ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name))
    return result.getvalue()


def with_xml(xml):
    return rewritten(xlsx(ROWS), SHEET, lambda sheet: sheet.replace(b"</sheetData>", xml + b"</sheetData>"))


def add_other_sheets(sheet):
    sheet.parent.create_sheet("Read me", 0).append(["Ask finance"])
    old = sheet.parent.copy_worksheet(sheet)
    old.sheet_state, old["C2"] = "hidden", 999


SAME_LISTS = {
    "plain": "name,team,per_day,per_month\nZoë,eng,12.50,\neng,,,1250\n",
    "german": "\ufeffStaff, 2027;;;\r\n;;;\r\nName;Team;Per day;Per month\r\nZoë;eng;12,50;\r\n;;;\r\neng;;;1.250\r\n",
    "french": "sep=;\nname;team;per day ($);per month (USD)\nZoë;eng;12,5 $;\neng;;;1\u202f250,00\n",
    "tabs": "PER_MONTH\tNAME\tTEAM\tPER-DAY\n1'250\teng\t\t\n\tZoë\teng\t$12.50\n",
    "typed": 'name, team, per_day, per_month\n Zoë , eng, "12,50"\n\neng, , , 1250',
    "scientific": "name;team;per_day;per_month\nZoë;eng;1,25E+01;\neng;;;1.25e3",
    "grouped": 'name,team,per_day,per_month\rZoë,eng,12.5,\reng,,,"1,250"\r',
    "more": "#,name,Email,team,per_day,per_month,# Old budget\n1,Zoë,z@x,eng,12.50,,9\n2,eng,,,,1250,9\n",
    "xlsx": xlsx([["Staff"], [], *ROWS], lambda sheet: sheet.merge_cells("A1:D1")),
    "sheets": xlsx(ROWS, add_other_sheets),
    "formula": rewritten(xlsx(ROWS), SHEET, lambda xml: xml.replace(b"<v>12.5", b"<f>25/2</f><v>12.500000000000002")),
    "wrong-size": rewritten(xlsx(ROWS), SHEET, lambda xml: xml.replace(b'ref="A1:D3"', b'ref="A1:A1"')),
}


@pytest.mark.parametrize("form", SAME_LISTS)
def test_every_form_gives_the_same_result(company, form):
    company.apply(SAME_LISTS[form])
    assert company.rows() == {"eng": ",,,1250.00,,active", "Zoë": "eng,12.50,,,,active"}


@pytest.mark.parametrize(
    ("file", "mistake"),
    [
        ("name;per_day\na;1.250", "2: per_day: '1.250' could have thousands or decimals: write 1250 or 1.25"),
        ("name;per_day\na;1,255", "2: per_day: '1,255' could have thousands or decimals: write 1255 or 1,2550"),
        ("name;per_day\na;1,000\nb;2,5", "2: per_day: '1,000' could have thousands or decimals"),
        ("name;per_day\na;1.255\nb;2,5\nc;2.5", "2: per_day: '1.255' could have thousands or decimals"),
        ("name,per_day\na,2.500", "2: per_day: '2.500' could have thousands or decimals"),
        ("name,per_day,per_week\na,1,000,\nb,5,", "2: it has 4 cells and the header has 3"),
        ("name;per_day\na;12,50 €", "amounts are US dollars"),
        ("name,per_day\na,-5", "2: per_day: '-5' cannot be negative"),
        ("name,per_day\na,(5)", "2: per_day: '(5)': that is not an amount"),
        ("name,per_day\na,5 5", "2: per_day: '5 5'"),
        ("name,per_dya\na,5", "1: the column 'per_dya' is not known"),
        ("name,Daily budget\na,5", "1: the column 'Daily budget' is not known"),
        ("name,per_day,Per day\na,5,6", "1: there are two per_day columns"),
        ("name,per_day\na,5\nTotal,5", "3: 'Total' looks like a total or a footer"),
        ("name,per_day\na,5\n\nSource: HR", "4: 'Source: HR' looks like a total or a footer"),
        ("name,per_day\n,5", "2: name: it is empty"),
        ("name\n#N/A", "2: name: #N/A is a formula's error"),
        ("name,models\na,none", "2: models: write `all`"),
        (xlsx([*ROWS, ["bo", "eng", "=C2*2"]]), "4: per_day: the formula has no saved result"),
        (xlsx([*ROWS, [date(2027, 3, 1)]]), "4: name: the spreadsheet made a date"),
        (xlsx([*ROWS, ["a", "eng"], ["b"]], lambda sheet: sheet.merge_cells("B4:B5")), "5: team: the cell is merged"),
        (
            xlsx(ROWS, lambda sheet: setattr(sheet["C2"], "number_format", "0.00 €")),
            "2: per_day: the cell is formatted",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "xlsx",
)
def test_what_could_be_misread_is_a_mistake(company, file, mistake):
    (found,) = company.mistakes(file)
    assert mistake in found


def test_numbers_as_names_are_read_as_the_sheet_shows_them(company):
    plan = company.plan(xlsx([["name"], [7], [1001]], lambda sheet: setattr(sheet["A2"], "number_format", "000")))
    assert [step.name for step in plan.steps] == ["007", "1001"]


def entity_bomb():
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
    start = f'<!DOCTYPE worksheet [<!ENTITY e0 "x">{entities}]>'.encode()
    return rewritten(xlsx(ROWS), SHEET, lambda xml: start + xml.replace(b"12.5", b"&e9;"))


REFUSED = {
    "empty": (lambda: b"", "is a header with `name`"),
    "header-only": (lambda: b"name,team\n,\n", "nobody below it"),
    "latin-1": (lambda: "name\nZoë".encode("latin-1"), "line 2 is not UTF-8"),
    "open-quote": (lambda: b'name\n"ada\nbo\n', "row 2 is not CSV"),
    "empty-lines": (lambda: b"name\nada" + b"\n" * 10**6, "at most"),
    "long-line": (lambda: b"name" + b"," * 10**6, "at most"),
    "large": (lambda: b"name\n" + b"x" * 2**22, "at most"),
    "cut-short": (lambda: xlsx(ROWS)[:2000], "not a readable xlsx"),
    "two-lists": (lambda: xlsx(ROWS, lambda sheet: sheet.parent.copy_worksheet(sheet)), "both have a `name`"),
    "zip-bomb": (lambda: with_xml(b" " * 2**25), "at most"),
    "empty-rows": (lambda: with_xml(b"<row/>" * 10**6), "at most"),
    "far-row": (lambda: with_xml(b'<row r="999999999"><c><v>1</v></c></row>'), "at most"),
    "far-column": (lambda: with_xml(b'<row r="4"><c r="XFD4"><v>1</v></c></row>'), "at most"),
    "styles": (lambda: rewritten(xlsx(ROWS), "xl/styles.xml", lambda xml: xml + b"<xf/>" * 10**5), "at most"),
    "entities": (entity_bomb, "not a readable xlsx"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_file_that_cannot_be_a_list_is_refused_quickly(company, kind):
    make, cause = REFUSED[kind]
    file, began = make(), time.thread_time()
    with pytest.raises(Invalid, match=cause):
        company.plan(file)
    assert time.thread_time() - began < 2
