"""The README and the docs, as a reader would use them.

A page's `sh` and `python` blocks run in order, in one shell, in a scratch folder with a `farebox dev` of its own.
A `console` block needs AWS or Docker, or never ends, so its `farebox` and `make` lines are only checked.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.commands import check_parses, leaf_commands
from tests.support.processes import ROOT, Dev, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RESELLING = ROOT / "docs/reselling.md"
DEMO_CALL = Decimal(1 * 1 + 27 * 2) / 1_000_000
RESOLD_CALL = DEMO_CALL * Decimal("1.25")
BIN = Path(sys.executable).parent
MAKE_TARGETS = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info.strip() in languages]


def each_page(*languages):
    pages = [page for page in PAGES if not languages or blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_page(page, folder):
    """Each block with what it printed."""
    (folder / ".venv").symlink_to(BIN.parent)
    runnable = blocks(page, "sh", "python")
    with Dev(folder) as dev:
        script = ["set -eo pipefail"]
        for block in runnable:
            place = f"{page.name}:{block.map[0] + 1}"
            code = re.sub(r"(127\.0\.0\.1|localhost):8787", urlsplit(dev.url).netloc, block.content)
            if block.info.strip() == "python":
                code = f"python -c {shlex.quote(code)}"
            script += [f"printf '\\0'; echo 'Running {place}' >&2", code]
        # As in a reader's shell, no table is named: a page must say --local, or export what `dev` gives.
        changes = {name: None for name in os.environ if name.startswith("FAREBOX_")}
        changes |= {"FAREBOX_KEY": dev.key, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "TMPDIR": folder}
        changes |= {"AWS_ENDPOINT_URL": dev.started["env"]["AWS_ENDPOINT_URL"], "HOME": folder}
        done = subprocess.run(
            ["bash", "-c", "\n".join(script)],
            cwd=folder,
            env=environment(changes),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
    assert done.returncode == 0, f"{done.stdout[-1500:]}\n{done.stderr[-2500:]}"
    return list(zip((block.content for block in runnable), done.stdout.split("\0")[1:], strict=True))


@pytest.fixture(scope="module")
def outputs_of(tmp_path_factory):
    outputs = {}

    def run_once(page):
        if page not in outputs:
            outputs[page] = run_page(page, tmp_path_factory.mktemp("page"))
        return outputs[page]

    return run_once


@pytest.mark.shell
@pytest.mark.timeout(300)
@each_page("sh", "python")
def test_a_pages_commands_run(page, outputs_of):
    assert outputs_of(page)


@pytest.mark.shell
@pytest.mark.timeout(300)
@pytest.mark.parametrize("operation", ["query", "get-item", "execute-statement"])
def test_the_dynamodb_examples_find_items(operation, outputs_of):
    printed = [output for code, output in outputs_of(ROOT / "docs/dynamodb.md") if f"aws dynamodb {operation}" in code]
    assert printed and all(re.search(r"\d", output) for output in printed), printed


def replies_to(command, printed):
    """The JSON that the block with this command printed, and whatever text follows it."""
    (output,) = (output for code, output in printed if command in code)
    replies, decode = [], json.JSONDecoder().raw_decode
    while (output := output.strip()).startswith("{"):
        reply, end = decode(output)
        replies.append(reply)
        output = output[end:]
    return replies, output


@pytest.mark.shell
@pytest.mark.timeout(300)
def test_the_resellers_customer_sees_retail_figures_that_agree(outputs_of):
    printed = outputs_of(RESELLING)
    (credits, by_tag, by_resource, receipts), _ = replies_to("by=tag:feature", printed)
    (budget,), _ = replies_to('"$browser" /credits', printed)
    (wholesale,), _ = replies_to("usage?by=model", printed)

    def calls(report):
        return {row[report["by"][0]]: Decimal(row["charge_usd"]) / RESOLD_CALL for row in report["rows"]}

    assert calls(by_tag) == {None: 1, "search": 2, "summary": 1}
    assert calls(by_resource) == {"default": 2, "u123": 2}
    assert [Decimal(receipt["charge_usd"]) for receipt in receipts["data"]] == [RESOLD_CALL] * 4
    assert Decimal(budget["balance_usd"]) == Decimal("0.25") - 2 * RESOLD_CALL
    assert [Decimal(lot["amount_usd"]) for lot in credits["expiring"]] == [1 - 3 * RESOLD_CALL, 15]
    assert Decimal(credits["balance_usd"]) == 1 + 15 + 10 - 3 * RESOLD_CALL
    assert Decimal(wholesale["total"]["margin_usd"]) == 4 * (RESOLD_CALL - DEMO_CALL)
    assert not re.search("cost|margin|markup", json.dumps([credits, by_tag, by_resource, receipts, budget]))


@pytest.mark.shell
@pytest.mark.timeout(300)
def test_the_resellers_statement_adds_up_and_is_as_the_page_shows_it(outputs_of):
    (statement,), text = replies_to("/statement", outputs_of(RESELLING))
    lines = {"opening_balance": 0, "grants": Decimal("31.50"), "adjustments": RESOLD_CALL - Decimal("5.50")}
    lines["charges"] = -4 * RESOLD_CALL
    lines["closing_balance"] = sum(lines.values())
    stated = {name: Decimal(statement[f"{name}_usd"]) for name in lines}
    assert stated | {"charges": -stated["charges"]} == lines
    moved = sum(Decimal(movement["amount_usd"]) for movement in statement["movements"])
    assert moved - sum(Decimal(row["charge_usd"]) for row in statement["models"]) == lines["closing_balance"]
    assert str(lines["closing_balance"]) in text
    table = re.findall(r"^\| ([\w ]+) \| (-?\d+\.\d+) \|", RESELLING.read_text(), re.M)
    assert {name.lower().replace(" ", "_"): Decimal(dollars) for name, dollars in table} == lines


@each_page("console")
def test_commands_that_cannot_be_run_here_at_least_parse(page):
    for block in blocks(page, "console"):
        lines = block.content.replace("\\\n", " ").splitlines()
        prompted = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        for line in prompted or lines:
            for program, words in commands_in(line):
                try:
                    if program == "farebox":
                        check_parses(words)
                    else:
                        assert {word for word in words if re.fullmatch(r"\w[\w-]*", word)} <= MAKE_TARGETS
                except Exception as error:
                    pytest.fail(f"{page.name}:{block.map[0] + 1}: {line}: {error}")


def commands_in(line):
    starts = r"(?:^|[|;&(])\s*(?:\w+=\S*\s+)*(?:\.venv/bin/)?(farebox|make)\s"
    for found in re.finditer(starts, line):
        lexer = shlex.shlex(line[found.end() :], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in lexer:
            if word and not word.strip("();<>|&"):
                break
            words.append(word)
        yield found[1], words


@each_page()
def test_relative_links_resolve(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    for target in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        link = urlsplit(target)
        if not (link.scheme or link.netloc):
            path = (page.parent / unquote(link.path)).resolve() if link.path else page
            assert path.exists() and path.is_relative_to(ROOT), target
            assert not (link.fragment and path.suffix == ".md") or unquote(link.fragment) in anchors(path), target


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_reference_has_every_command():
    reference = (ROOT / "docs/operating.md").read_text().partition("## Command reference")[2]
    assert not [words for words in leaf_commands() if f"`{' '.join(words)}" not in reference]
