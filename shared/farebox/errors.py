"""Mistakes that have a one-line cause."""


class FareboxError(Exception):
    """The message says what is wrong and what to do next."""


class Invalid(FareboxError):
    """The input cannot be used as it is."""


class NotFound(FareboxError):
    """The thing named does not exist."""


class Conflict(FareboxError):
    """The change contradicts what is already there."""


class Unavailable(FareboxError):
    """The ledger cannot take the change now; the same call may work later."""


class StorageError(Exception):
    """The tables failed or refused a call. Nobody's input was at fault, so it is no `FareboxError`."""
