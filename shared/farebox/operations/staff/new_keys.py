"""New people's secrets. Each is in its owner's hands before the key is live, so no interruption can lose one."""

import csv
import hmac
import io
import json
import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from farebox.errors import Invalid
from farebox.ledger.rules.keys import SECRET_PREFIX, hash_of, id_of, new_secret
from farebox.ledger.store import Store
from farebox.operations import Json
from farebox.operations.csv_text import BYTE_ORDER_MARK, escaped, unescaped
from farebox.operations.keys import list_keys, secret_from

_COLUMNS = ["name", "key", "key_id", "account"]
_HEADER = ",".join(_COLUMNS) + "\r\n"
_SECRET = re.compile(SECRET_PREFIX + "[0-9a-f]{48}")
_OWNER_ONLY = 0o600


def derived_secret(seed: bytes, account: str, name: str) -> str:
    return secret_from(hmac.digest(seed, json.dumps([account, name]).encode(), "sha256"))


async def derived_keys(store: Store, account: str, seed: bytes) -> list[Json]:
    """Every live key that `seed` has yielded, in this call or an earlier one."""
    found = []
    for key in await list_keys(store, account):
        secret = derived_secret(seed, account, key["resource"])
        if key["status"] == "active" and key["id"] == id_of(hash_of(secret)):
            found.append({"name": key["resource"], "key": secret, "key_id": key["id"]})
    return sorted(found, key=lambda key: key["name"])


def keys_csv(account: str, secrets: Mapping[str, str], *, with_header: bool = True) -> bytes:
    text = io.StringIO()
    text.write(BYTE_ORDER_MARK + _HEADER if with_header else "")
    for name, secret in secrets.items():
        # Bare cells suit a script, but a spreadsheet that splits at semicolons could make a formula of half a name.
        writer = csv.writer(text, quoting=csv.QUOTE_ALL if ";" in name + account else csv.QUOTE_MINIMAL)
        writer.writerow([escaped(name), secret, id_of(hash_of(secret)), escaped(account)])
    return text.getvalue().encode()


class KeyFile:
    """Only ever added to. A secret that is in it for a person with no key yet is from a run that was cut short."""

    def __init__(self, path: Path, account: str) -> None:
        """Checks the file, and writes nothing."""
        self._path, self._account = path, account
        self._text = ""
        if not os.path.lexists(path):
            if not path.parent.is_dir():
                raise Invalid(f"there is no folder {path.parent} for the keys")
            return
        found = path.lstat()
        if not stat.S_ISREG(found.st_mode) or (os.name == "posix" and found.st_uid != os.geteuid()):
            raise Invalid(f"{path} is not a plain file of your own, so it cannot keep keys: name a new file")
        self._text = path.read_bytes().decode("utf-8-sig", errors="replace")
        if self._text and self._text.splitlines()[0] != _HEADER.strip():
            raise Invalid(f"{path} has something other than keys in it: name a new file")

    def secrets_for(self, names: Iterable[str]) -> dict[str, str]:
        """They are on the disk when this returns."""
        kept = self._kept()
        secrets = {name: kept.get(name) or new_secret() for name in names}
        new = {name: secret for name, secret in secrets.items() if name not in kept}
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
        with open(os.open(self._path, flags, _OWNER_ONLY), "ab") as file:
            self._path.chmod(_OWNER_ONLY)
            if new and self._text and not self._text.endswith("\n"):  # A write was cut short.
                file.write(b"\r\n")
            file.write(keys_csv(self._account, new, with_header=not file.tell()))
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self._path.parent)
        return secrets

    def _kept(self) -> dict[str, str]:
        """Line by line, so that a torn one spoils no other."""
        kept = {}
        for line in self._text.splitlines()[1:]:
            match next(csv.reader([line]), None):
                case [name, secret, _, account] if _SECRET.fullmatch(secret) and unescaped(account) == self._account:
                    kept[unescaped(name)] = secret
        return kept


def _sync_folder(folder: Path) -> None:
    """Or a power cut could take a new file's name with it."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
