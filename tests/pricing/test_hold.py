"""A plain text request never costs more than its hold, whatever the prices."""

import json
import tomllib
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from farebox.catalog import build_catalog
from farebox.pricing.bill import make_bill
from farebox.pricing.hold import output_ceiling, quote
from farebox.wire.body import Body
from farebox.wire.demand import FIELDS_READ, read_demand
from farebox.wire.protocols import CHAT as CHAT_PROTOCOL
from farebox.wire.reply import Reply as Reading
from tests.gateway.conftest import model, provider_table
from tests.support.requests import chat

RATES = st.decimals(0, 100, places=6)


@settings(max_examples=400)
@given(st.data(), st.lists(RATES, min_size=7, max_size=7), st.text(), st.integers(1, 20_000), st.integers(1, 4))
def test_a_plain_text_charge_never_exceeds_its_hold(data, rates, text, max_tokens, choices):
    threshold = data.draw(st.integers(1, 1_500))
    optional = data.draw(st.sets(st.sampled_from(["cache_read", "cache_write"])))
    price = [f"input = {rates[0]}", f"output = {rates[1]}"]
    price += [f"{name} = {rate}" for name, rate in zip(sorted(optional), rates[2:4], strict=False)]
    price += [f"long_context = {{ above_tokens = {threshold}, input = {rates[4]}, output = {rates[5]} }}"]
    entry = model("m", price=", ".join(price), markup_percent=rates[6], context_window=data.draw(st.integers(1, 3_000)))
    catalog = build_catalog(tomllib.loads(provider_table("fake", "http://127.0.0.1") + entry, parse_float=Decimal))
    served = catalog.models["fake/m"]
    tier = data.draw(st.sampled_from([None, "priority", "flex"]))
    body = chat(messages=[{"role": "user", "content": text}], max_tokens=max_tokens, n=choices, service_tier=tier)
    content = json.dumps(body, ensure_ascii=False).encode()
    demand = read_demand(CHAT_PROTOCOL, Body(content, FIELDS_READ[CHAT_PROTOCOL]))
    hold = quote(served, demand, output_ceiling(served, demand)).hold_nanos

    def up_to(most):
        return most - data.draw(st.integers(0, most))  # Drawn from the top, where a hold would fall short.

    prompt = up_to(min(len(content) + 1_000, served.entry.context_window))
    details = {"cache_write_tokens": up_to(prompt), "cached_tokens": data.draw(st.integers(0, prompt))}
    usage = {"prompt_tokens": prompt, "completion_tokens": up_to(min(max_tokens, 8_192) * choices)}
    reading = Reading(CHAT_PROTOCOL, served.id)
    reply = {
        "usage": usage | {"prompt_tokens_details": details},
        "service_tier": data.draw(st.sampled_from([tier, "default"])),
    }
    reading.read_whole(json.dumps(reply).encode())
    assert make_bill(catalog, served, reading.reported()).charge_nanos() <= hold
