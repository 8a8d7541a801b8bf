"""Deriving a key's secret from the request's Idempotency-Key.

A retry then returns the same secret though neither is stored. The tables hold the secret's hash, so whoever reads
them can test guesses: the Idempotency-Key must be random, and each guess is made slow in case it only looks so.
"""

import hashlib
import re
from itertools import pairwise

from farebox.errors import Invalid
from farebox.operations.keys import secret_from

_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-([0-9a-f])[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}", re.IGNORECASE)
_HEX = re.compile(r"[0-9a-f]{32,256}", re.IGNORECASE)
_MIXED_CASE_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9_+/-]{32,256}={0,2}")
# Random text fails one of these less than once in a million times.
_FEWEST_CHARACTERS = 8
_FEWEST_STEPS = 10
_REPEATED_STRETCH = re.compile(r"(.{10}).*\1")


def derive_secret(idempotency_key: str, deployment: str) -> str:
    if not _looks_random(idempotency_key):
        raise Invalid(
            "the key's secret is derived from the Idempotency-Key, so that must be unguessable: "
            "send a version 4 UUID, or 32 to 256 random hex or base64 characters"
        )
    salt = f"farebox key {deployment}".encode()
    return secret_from(hashlib.scrypt(idempotency_key.encode(), salt=salt, n=2**14, r=8, p=1, dklen=24))


def _looks_random(text: str) -> bool:
    if uuid := _UUID.fullmatch(text):
        if uuid[1] != "4":  # The others are made from a time or a name.
            return False
        text = text.replace("-", "")
    if not (_HEX.fullmatch(text) or _MIXED_CASE_BASE64.fullmatch(text)):
        return False
    steps = {ord(second) - ord(first) for first, second in pairwise(text)}
    return len(set(text)) >= _FEWEST_CHARACTERS and len(steps) >= _FEWEST_STEPS and not _REPEATED_STRETCH.search(text)
