"""Tags and customers' keys through a real gateway, from the SDK and from a page."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import openai
import pytest
from aiohttp import web

from farebox.local.loopback import LoopbackServer
from tests.support.catalog import STANDARD_CHARGE_USD, standard_catalog
from tests.support.console import chromium
from tests.support.provider import Gate, Reply
from tests.support.requests import CHAT, DONE, chat, delta, error_of, finish, usage_chunk
from tests.support.waiting import wait_until

TAGS = "x-farebox-tags"
PAGE = """<!doctype html><pre id="reply"></pre><script>
async function ask(url, key, body) {
  const headers = {authorization: `Bearer ${key}`, "x-farebox-tags": "user=ann"};
  const response = await fetch(url, {method: "POST", headers, body});
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part; !(part = await reader.read()).done; ) reply.textContent += part.value;
  document.title = response.status;
}
</script>"""


@pytest.fixture
def manager(account):
    return account.run("key", "create", "--manage")["key"]


def test_tags_reach_the_events_and_the_usage_but_not_the_provider(gateway, provider, account):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=account.key) as client:
        for tags in ("user=u123,feature=search", "feature = search , user=u123", ""):
            client.chat.completions.create(**chat(user="someone@example.com"), extra_headers={TAGS: tags})
    assert not [request for request in provider.requests if "u123" in str(request.headers)]
    assert account.events("generation.settled")[0]["tags"] == {"user": "u123", "feature": "search"}
    assert "someone" not in str(account.events())
    rows = gateway.call("/v1/usage?by=tag:user", key=account.key).json["rows"]
    assert [(row["tag:user"], Decimal(row["charge_usd"]) / STANDARD_CHARGE_USD) for row in rows] == [
        ("u123", 2),
        (None, 1),
    ]


def test_bad_tags_are_refused_before_anything_is_held(gateway, provider, account):
    too_many = ",".join(f"{name}=1" for name in "abcdef")
    for tags in ("user", "user=", "=a", "a=1,", "a=1,a=2", "a b=1", "a=é", "a=" + "x" * 65, "n" * 33 + "=1", too_many):
        assert error_of(gateway.call(CHAT, chat(), key=account.key, headers={TAGS: tags})) == (400, None, TAGS)
    assert not (provider.requests or account.events("hold.placed"))


def test_the_brand_names_the_header(start_gateway, provider, account):
    gateway = start_gateway('brand = "Acme"\n' + standard_catalog(provider.base_url))
    gateway.call(CHAT, chat(), key=account.key, headers={"x-acme-tags": "a=1", TAGS: "ignored"})
    assert account.events("generation.settled")[0]["tags"] == {"a": "1"}


def test_a_404_gives_advice_on_base_urls_only_where_that_is_the_mistake(gateway):
    def message(path):
        return gateway.call(path).json["error"]["message"]

    assert message("/v1/files/fb_0123/content").startswith("This gateway does not serve /v1/files/*/content.")
    assert "base URL" in message("/chat/completions") and "base URL" in message("/v1/v1/messages")


@pytest.mark.browser
def test_a_page_on_another_origin_streams_with_a_short_lived_key(start_gateway, provider, account, manager):
    async def page(request):
        return web.Response(text=PAGE, content_type="text/html")

    def reply():
        return browser.execute_script("return reply.textContent")

    def ask():
        browser.execute_script("ask(...arguments)", gateway.url + CHAT, made["key"], json.dumps(chat(stream=True)))

    with closing(LoopbackServer(page)) as site, chromium() as browser:
        gateway, gate = start_gateway(arguments=["--cors-origin", site.url]), Gate()
        expires_at = (datetime.now(UTC) + timedelta(minutes=10)).isoformat()
        made = gateway.call(
            "/v1/keys", {"budgets": [{"limit_usd": "0.05"}], "expires_at": expires_at}, key=manager
        ).json
        provider.script(Reply.sse(delta("Hello"), gate, delta(" again"), finish(), usage_chunk(), DONE))
        browser.get(site.url)
        ask()
        wait_until(lambda: "Hello" in reply())
        assert "again" not in reply()
        gate.open()
        wait_until(lambda: browser.title == "200")
        assert "again" in reply() and "[DONE]" in reply()

        (row,) = gateway.call("/v1/usage?by=key,tag:user", key=manager).json["rows"]
        assert (row["key"], row["tag:user"], Decimal(row["charge_usd"])) == (made["id"], "ann", STANDARD_CHARGE_USD)
        gateway.call(f"/v1/keys/{made['id']}", key=manager, method="DELETE")
        ask()
        wait_until(lambda: browser.title == "401")
