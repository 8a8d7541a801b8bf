"""Finding a key or an account, in the console's box and with `farebox key find`."""

import pytest

from farebox.operations import keys
from tests.support.cli import run_cli
from tests.support.console import Client, MemoryLedger


@pytest.fixture(scope="module")
def ledger():
    return MemoryLedger()


@pytest.fixture(scope="module")
def key(ledger):
    for account in ("Café Müller", "shop"):
        ledger.open(account)
        ledger.do(keys.create_key, account, name="production")
    return ledger.do(keys.create_key, "shop", name="Zoë's laptop")


@pytest.fixture(scope="module")
def client(ledger, key):
    with ledger.serve() as link:
        yield Client(link)


@pytest.mark.parametrize("typed", ["{key}", ' "Bearer {key}",', "{id}", "({id}).", "ZOES LAPTOP", "zoë"])
def test_a_key_is_found_by_its_secret_id_or_name(client, key, typed):
    page = client.search(typed.format(**key))
    assert page.url.endswith(f"key?key={key['id']}") and page.links("Revoke")
    assert key["key"] not in page.html


def test_several_matches_are_listed_and_an_account_is_found_without_its_accents(client):
    assert len(client.search("production").links("Revoke")) == 2
    assert "Available $10.00" in client.search("cafe-muller").text


def test_a_secret_that_is_unknown_or_cut_short_is_not_repeated(client, key):
    for typed in ("fb_" + "0" * 48, key["key"][:-1]):
        page = client.search(typed)
        assert page.status == 404 and typed not in page.url + page.html


def test_the_command_reads_standard_input(account):
    for typed in (f"{account.key}\n", account.key_id):
        [found] = run_cli("key", "find", "--json", stdin=typed).json
        assert (found["id"], found["account"]) == (account.key_id, account.name)
    shown = run_cli("key", "find", stdin=account.key).stdout
    assert account.name in shown and account.key not in shown
    missing = run_cli("key", "find", stdin=account.key[:-1])
    assert missing.status == 1 and account.key[:-1] not in missing.stderr
