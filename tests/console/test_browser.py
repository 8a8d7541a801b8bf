"""The console in a real browser."""

import asyncio
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from selenium.webdriver.common.by import By

from farebox.ledger.rules.keys import hash_of, id_of
from farebox.local.loopback import LoopbackServer
from farebox.operations import accounts, keys
from tests.support.console import HOSTILE_NAMES, Client, MemoryLedger, chromium
from tests.support.waiting import wait_until

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def ledger():
    return MemoryLedger()


@pytest.fixture
def link(ledger, browser):
    with ledger.serve() as link:
        browser.get(link)
        browser.get_log("browser")
        yield link


def text(browser, selector="main"):
    return browser.find_element(By.CSS_SELECTOR, selector).text


def leave_by(browser, action):
    before = browser.execute_script("return performance.timeOrigin")
    action()
    loaded = "return document.readyState == 'complete' && performance.timeOrigin"
    wait_until(lambda: browser.execute_script(loaded) not in (False, before))


def click(browser, label):
    controls = browser.find_elements(By.XPATH, f"//main//*[self::a or self::button][.='{label}']")
    leave_by(browser, controls[0].click)


def fill(browser, **typed):
    """Types into the fields, then presses Enter."""
    for name, value in typed.items():
        field = browser.find_element(By.NAME, name)
        field.clear()
        field.send_keys(value)
    leave_by(browser, lambda: field.send_keys("\n"))


@pytest.mark.parametrize("name", HOSTILE_NAMES, ids=["dots", "url", "script", "attribute", "right-to-left", "long"])
def test_an_operator_does_every_job_whatever_the_names(browser, ledger, link, name):
    home = browser.current_url
    assert "token" not in home
    click(browser, "New account")
    fill(browser, name=name, credit="1,5")
    assert "comma" in text(browser, "#credit-note")
    assert browser.find_element(By.NAME, "name").get_property("value") == name
    fill(browser, credit="$25", spend_cap="5/day")
    assert text(browser, "#secret").startswith("fb_")
    click(browser, "Done")

    click(browser, "Grant credit")
    fill(browser, amount="1,000.50", reference=name)
    browser.refresh()
    assert text(browser, ".figure dd") == "$1,025.50"

    ledger.do(accounts.create_resource, name, name)
    click(browser, "Create key")
    fill(browser, name=name, resource=name)
    secret = text(browser, "#secret")
    click(browser, "Done")
    browser.back()
    assert secret not in browser.page_source + browser.current_url
    browser.refresh()
    assert "shown already" in text(browser) and len(ledger.do(keys.list_keys, name)) == 2

    generation_id = ledger.generate({"key": secret}, model=name)
    ledger.generate({"key": secret}, None, model=name)
    browser.get(home)
    fill(browser, search=name)
    leave_by(browser, browser.find_element(By.CSS_SELECTOR, "tbody a").click)
    assert name in text(browser, "figcaption") and name in text(browser, "#holds")
    assert browser.find_element(By.CSS_SELECTOR, ".plot rect").rect["height"] > 100
    browser.set_window_size(500, 900)
    for tab in ("Overview", "Usage", "Budgets", "Refusals", "Statement", "Ledger", "Keys"):
        click(browser, tab)
        assert text(browser, "h1 .name") == name
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth"), tab
        assert not browser.find_elements(By.CSS_SELECTOR, "script, main img")
    browser.set_window_size(1280, 900)

    key_id = id_of(hash_of(secret))
    leave_by(browser, browser.find_element(By.CSS_SELECTOR, f"a.danger[href$={key_id}]").click)
    click(browser, "Revoke key")
    assert ledger.do(keys.show_key, key_id)["status"] == "revoked"

    fill(browser, id=generation_id)
    assert text(browser, "tfoot") == "Charge $0.00022" and name in text(browser, ".facts")
    assert [entry for entry in browser.get_log("browser") if "status of 422" not in entry["message"]] == []


def test_a_page_on_another_loopback_port_can_neither_read_nor_post(browser, ledger, link):
    ledger.open("private-name")
    home = browser.current_url
    # More than such a page could know: the secret path and the form's token.
    form = Client(link).get("grant", account="private-name")
    inputs = "".join(f'<input name="{name}" value="{value or 5}">' for name, value in form.fields.items())
    page = f"""<meta name="referrer" content="no-referrer"><iframe src="{home}"></iframe>
        <form method="post" action="{form.url}">{inputs}<button>Send</button></form>"""
    seen = []

    async def other_site(request):
        seen.append(str(dict(request.headers)))
        return web.Response(text=page, content_type="text/html")

    with closing(LoopbackServer(other_site)) as other:
        leave_by(browser, lambda: browser.execute_script("location = arguments[0]", other.url))
        assert seen and not any("farebox-" in head or urlsplit(home).path in head for head in seen)
        assert browser.execute_script("return document.cookie + document.referrer") == ""

        fetch = "return fetch(arguments[0], arguments[1]).then(reply => reply.text(), () => 'blocked')"
        assert browser.execute_script(fetch, home, {"credentials": "include"}) == "blocked"
        body = "&".join(f"{name}={value or 5}" for name, value in form.fields.items())
        post = {"method": "POST", "mode": "no-cors", "credentials": "include", "body": body}
        assert browser.execute_script(fetch, form.url, post) == "blocked"

        browser.switch_to.frame(0)
        assert "private-name" not in browser.page_source and "Farebox" not in browser.page_source
        browser.switch_to.default_content()

        leave_by(browser, browser.find_element(By.TAG_NAME, "button").click)
        assert "The console is locked" in text(browser)

    assert ledger.do(accounts.show, "private-name")["balance_usd"] == "10.00"
    browser.get(home)
    assert "private-name" in text(browser)


@pytest.mark.parametrize(("button", "typed"), [("Create key", "web"), ("New account", "new")])
def test_a_double_click_on_a_slow_table_shows_the_secret_once(browser, ledger, link, button, typed):
    async def slow_once(operation):
        """The read for the page with the secret, so that the second click throws that page away."""
        if operation == "GetItem" and ledger.calls.count("TransactWriteItems") == writes:
            ledger.reply_fault = None
            await asyncio.sleep(1)

    ledger.do(accounts.create_account, "shop")
    if button == "Create key":
        fill(browser, id="shop")
    click(browser, button)
    browser.find_element(By.NAME, "name").send_keys(typed)
    account, writes = ("shop", 1) if button == "Create key" else ("new", 2)
    ledger.calls.clear()
    ledger.reply_fault = slow_once
    twice = (
        "const button = document.querySelector('main button'); button.click(); setTimeout(() => button.click(), 500)"
    )
    leave_by(browser, lambda: browser.execute_script(twice))
    secret = text(browser, "#secret")
    assert [key["id"] for key in ledger.do(keys.list_keys, account)] == [id_of(hash_of(secret))]
    browser.refresh()
    assert "shown already" in text(browser)


def test_a_pasted_secret_finds_its_key_and_stays_out_of_the_history(browser, ledger, link):
    key = ledger.open("shop")
    fill(browser, id=key["key"])
    assert key["id"] in text(browser, ".facts")
    history = browser.execute_cdp_cmd("Page.getNavigationHistory", {})
    assert key["key"] not in str(history) + browser.page_source


def test_going_back_and_typing_a_grant_again_is_asked_about(browser, ledger, link):
    ledger.open("shop")
    fill(browser, id="shop")
    click(browser, "Grant credit")
    fill(browser, amount="25")
    browser.back()
    browser.refresh()  # A browser that kept the old form would send the old reference, which grants nothing.
    fill(browser, amount="25")
    assert "may be the same payment" in text(browser) and "Balance $35.00" in text(browser, "#so-far")
    browser.find_element(By.NAME, "sure").click()
    click(browser, "Grant credit")
    assert ledger.do(accounts.show, "shop")["balance_usd"] == "60.00"
