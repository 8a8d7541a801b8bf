"""Real providers' responses, from the folder that RECORDINGS names, replayed whole and cut at random."""

import json
import os
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

from tests.gateway.conftest import model, provider_table
from tests.support.processes import ROOT
from tests.support.provider import Reply, Stall
from tests.support.requests import PATHS, body_for

pytestmark = pytest.mark.recordings

FOLDER = Path(os.environ.get("RECORDINGS", ROOT.parent / "shared/recordings"))
INDEX = json.loads((FOLDER / "index.json").read_bytes()) if FOLDER.is_dir() else []
RATES = {"uncached_input": 3, "cache_read": Decimal("0.3"), "cache_write": 7, "output": 11}
PRICE = "input = 3, cache_read = 0.3, cache_write = 7, output = 11, audio_input = 3"


@pytest.fixture(scope="module")
def replaying(make_gateway, session_provider):
    tables = [provider_table(name, session_provider.url, billing=f'"{name}"') for name in ("catalog", "reported")]
    with make_gateway("\n".join(tables + [model("m", name, PRICE) for name in ("catalog", "reported")])) as gateway:
        yield gateway


def with_model(recording, model_id):
    """What the caller should get, worked out with the standard library's parser."""

    def rename(text):
        payload = json.loads(text)
        for owner in (payload, payload.get("response"), payload.get("message")):
            if isinstance(owner, dict) and isinstance(owner.get("model"), str):
                wanted = {**owner, "model": model_id}
                for found in re.finditer(rb'("model"\s*:\s*)"[^"]*"', text):
                    changed = text[: found.end(1)] + json.dumps(model_id).encode() + text[found.end() :]
                    after = json.loads(changed)
                    if wanted in (after, after.get("response"), after.get("message")):
                        return changed
        return text

    if recording.lstrip().startswith(b"{"):
        return rename(recording)
    return re.sub(rb"(?m)(?<=^data:) ?\{.*$", lambda line: rename(line[0]), recording)


@pytest.mark.parametrize("entry", INDEX, ids=lambda entry: entry["file"])
def test_a_recording_passes_unchanged_and_is_charged_by_its_counts(replaying, provider, account, entry):
    recording = (FOLDER / entry["file"]).read_bytes()
    path, random = PATHS[entry["protocol"]], Random(entry["file"])
    models = ["catalog/m"] * 3 + ["reported/m"]
    for cuts, model_id in zip((0, 5, 40, 0), models, strict=True):
        offsets = [0, *sorted(random.sample(range(1, len(recording)), cuts)), None]
        steps = [step for at in range(cuts + 1) for step in (recording[offsets[at] : offsets[at + 1]], Stall(0.002))]
        provider.script(Reply.sse(*steps) if entry["streamed"] else Reply(*steps))
        response = replaying.call(path, body_for(path, model=model_id, stream=entry["streamed"]), key=account.key)
        assert response.body == with_model(recording, model_id)

    settled = account.events("generation.settled")
    if (usage := entry["usage"]) is None:
        had_output = b'"delta"' in recording
        assert [event["estimated"] for event in settled] == [True] * 4 * had_output
        assert len(account.charges()) == len(settled)
        return
    counts = Counter()
    for line in settled[0]["bill"]["lines"]:
        counts["uncached_input" if line["item"].endswith("input") else line["item"]] += line["count"]
    searches = usage["server_tool_calls"].get("web_search", 0)
    assert counts == Counter({kind: usage[kind] for kind in RATES} | {"web_search": searches})
    due = sum(usage[kind] * Decimal(rate) for kind, rate in RATES.items()) / 1_000_000 + searches * Decimal("0.01")
    assert account.charges() == [due] * 3 + [Decimal(entry.get("provider_cost_usd", 0)) or due]
    assert not any(event["estimated"] for event in settled)
