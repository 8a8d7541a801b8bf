"""Recording the ids in a reply as the caller's, before the caller can send them back."""

import asyncio

from farebox.dynamo.protocol import TableError
from farebox.gateway.relaying.generation import Generation
from farebox.ledger import issued
from farebox.ledger.issued import Issued, Owner
from farebox.pricing.rates import INPUT_KINDS
from farebox.telemetry import log

_MAX_IDS = 1_000
_RECORD_SECONDS = 5
_FRAMING_TOKENS = 50  # Around each item, when it is read as input.


def ids_to_record(generation: Generation) -> dict[str, Issued]:
    """Call this once the generation has ended."""
    output, candidate = generation.call.reply.output, generation.call.candidate
    if not (output.ids and generation.hold) or generation.plan.demand.protocol.echoes_input:
        return {}
    is_stored = generation.plan.body.value("store") is not False

    def is_needed(provider_id: str, kind: str) -> bool:
        if kind != "item_reference":
            return True
        return generation.plan.demand.protocol.stores_items and (is_stored or provider_id not in output.whole_item_ids)

    needed = [provider_id for provider_id, kind in output.ids.items() if is_needed(provider_id, kind)]
    if not needed:
        return {}
    record = Issued(generation.hold.generation_id, _most_tokens(generation), candidate.known.container_gb)
    return dict.fromkeys(needed[:_MAX_IDS], record)


async def record_ids(generation: Generation, records: dict[str, Issued]) -> None:
    """The reply is paid for, so it goes out even if this fails. A reference to it is then refused."""
    caller = generation.caller
    owner = Owner(caller.account_name, caller.key.resource, generation.call.candidate.model.entry.provider)
    try:
        async with asyncio.timeout(_RECORD_SECONDS):
            await issued.record(generation.services.store, owner, records)
    except (TableError, TimeoutError) as error:
        log.error("a reply's ids were not recorded", extra=generation.exchange.log_fields | {"cause": repr(error)})


def _most_tokens(generation: Generation) -> int:
    """Its items hold what the model wrote, and whatever its tools gave it to read."""
    candidate, output, usage = generation.call.candidate, generation.call.reply.output, generation.usage
    has_results = any(item.is_round for item in output.items)
    if usage is None or usage.estimated:
        assert candidate.quote
        tokens = candidate.model.entry.context_window if has_results else candidate.quote.ceiling
    else:
        counts = [(kind, count) for run in usage.passes for kind, count in run.tokens.items()]
        tokens = sum(count for kind, count in counts if has_results or kind not in INPUT_KINDS)
    return tokens + _FRAMING_TOKENS * len(output.ids)
