"""One request as seen from outside, and what it ought to cost."""

from dataclasses import dataclass, field

LONGEST_MS = 900_000
MESSAGES = '[{"role":"user","content":"Say something"}]'

# Nanodollars for an input token and an output token, and the markup as a ratio to 10,000.
_PRICES = {"sim/small": (1_000, 2_000, 10_000), "sim/large": (2_000, 3_000, 11_237)}


def price(model, input_tokens, output_tokens):
    input_nanos, output_nanos, markup = _PRICES[model]
    return -(-(input_tokens * input_nanos + output_tokens * output_nanos) * markup // 10_000)


@dataclass(eq=False, slots=True)
class Request:
    process: object
    account: str
    key_id: str
    route: str
    body: bytes
    ceiling: int
    is_stream: bool
    is_free: bool  # It counts tokens, so it takes no hold.

    began_tick: int = 0
    began_ms: int = 0  # By its gateway's clock.
    was_revoked: bool = False
    met_fault: bool = False
    grounds: set = field(default_factory=set)  # The refusals that were true at some moment when it looked.
    hold: object = None  # The one under which it reached the provider.
    holds: list = field(default_factory=list)  # Every one that it placed on the account.
    entries_sent: set = field(default_factory=set)  # The Ledger entries that it tried to write.
    calls: int = 0
    produced: tuple | None = None  # Model, reported tokens or None, bytes of text.
    status: int | None = None
    is_logged: bool = False
    is_complete: bool = False  # Its gateway saw it through.

    @property
    def is_disturbed(self):
        return self.met_fault or self.process.frozen_until > 0 or self.process.is_dead

    def models(self, allowed):
        members = list(_PRICES) if self.route == "profile/both" else [self.route]
        return [model for model in members if allowed is None or model in allowed]

    def hold_nanos(self, models):
        return max(price(model, len(self.body) + 1_000, self.ceiling) for model in models)

    def due_nanos(self):
        """None when nothing was produced."""
        if self.produced is None:
            return None
        model, reported, _ = self.produced
        nanos = price(model, *self.tokens())
        return nanos if reported else min(nanos, self.hold.nanos)

    def tokens(self):
        _, reported, text_bytes = self.produced
        return reported or (-(-len(MESSAGES) // 4), -(-text_bytes // 4))
