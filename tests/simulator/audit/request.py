"""One request as seen from outside, and what it ought to cost."""

from dataclasses import dataclass, field

LONGEST_MS = 900_000
MESSAGES = '[{"role":"user","content":"Say something"}]'
COUNTED_TOKENS = -(-len(MESSAGES) // 4)  # What the provider's counter says, and what an estimate comes to.
LEAST_FITTED_CEILING = 1_000
_HIDDEN_TOKENS_PER_SECOND = 50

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
    is_countable: bool  # Its protocol has a counter.
    tags: str = ""  # In order of name.

    began_tick: int = 0
    began_ms: int = 0  # By its gateway's clock.
    changes_before: int = 0  # How many its account had had by then.
    purses_seen: set = field(default_factory=set)  # Those that have been its own at some moment.
    was_revoked: bool = False
    met_fault: bool = False
    grounds: set = field(default_factory=set)  # The refusals that were true at some moment when it looked.
    hold: object = None  # The one under which it reached the provider.
    holds: list = field(default_factory=list)  # Every one that it placed on the account.
    entries_sent: set = field(default_factory=set)  # The Ledger entries that it tried to write.
    calls: int = 0
    produced: tuple | None = None  # Model, reported tokens or None, bytes of text.
    counted: set = field(default_factory=set)  # The models whose counter it asked.
    may_be_fitted: bool = False  # Its account or resource had fit-output at some moment when it looked.
    model: str | None = None  # Of its latest call, with the ceiling that the provider was sent.
    sent_ceiling: int = 0
    working_since_ms: int | None = None  # While the provider is at work on it.
    cut_after_ms: int | None = None  # How long the provider had worked when the gateway hung up.
    cancelled_at: tuple | None = None  # The tick and the time at which a cancel was confirmed.
    status: int | None = None
    is_logged: bool = False
    is_complete: bool = False  # Its gateway saw it through.

    @property
    def is_disturbed(self):
        return self.met_fault or self.process.frozen_until > 0 or self.process.is_dead

    def models(self, allowed):
        members = list(_PRICES) if self.route == "profile/both" else [self.route]
        return [model for model in members if allowed is None or model in allowed]

    @property
    def is_owed(self):
        return self.produced is not None or self.cut_after_ms is not None

    def cover_nanos(self, model, ceiling, is_counted):
        return price(model, -(-COUNTED_TOKENS * 105 // 100) if is_counted else len(self.body) + 1_000, ceiling)

    def possible_holds(self, models):
        """From the hold that it asks for down to the least that counting and fitting can make of that."""
        ceilings = {self.ceiling, min(self.ceiling, LEAST_FITTED_CEILING) if self.may_be_fitted else self.ceiling}
        counts = [[], *([models, *([model] for model in models)] if self.is_countable else [])]
        return {
            max(self.cover_nanos(model, ceiling, model in counted) for model in models)
            for ceiling in ceilings
            for counted in counts
        }

    def due_nanos(self):
        """None when nothing was produced. Only what was not reported is capped at the hold."""
        if not self.is_owed:
            return None
        reported = self.produced and self.produced[1]
        reported_nanos = price(self.model, *reported) if reported else 0
        return reported_nanos + min(price(self.model, *self.tokens()) - reported_nanos, self.hold.nanos)

    def tokens(self):
        _, reported, text_bytes = self.produced or (None, None, 0)
        input_tokens, output_tokens = reported or (COUNTED_TOKENS, -(-text_bytes // 4))
        if self.cut_after_ms is None:
            return input_tokens, output_tokens
        seen_tokens = max(output_tokens, -(-text_bytes // 4))
        worked_tokens = seen_tokens + self.cut_after_ms * _HIDDEN_TOKENS_PER_SECOND // 1000
        return input_tokens, max(reported[1] if reported else 0, min(worked_tokens, self.sent_ceiling))
