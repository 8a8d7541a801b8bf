"""The operator's proxies and certificates, for providers and for the tables."""

import json
import os
import subprocess
from base64 import b64encode

import pytest

from farebox.net.route import Route
from tests.net.servers import proxy, tls_front, write_certificate
from tests.support.catalog import PROVIDER_KEY, STANDARD_CHARGE_USD, standard_catalog
from tests.support.processes import FAREBOX, Dev, environment
from tests.support.requests import CHAT, DONE, chat, error_of

PROXY_VARIABLES = [case(f"{name}_proxy") for name in ("http", "https", "no") for case in (str.lower, str.upper)]
UNSET = dict.fromkeys([*PROXY_VARIABLES, "SSL_CERT_FILE", "SSL_CERT_DIR"])
CREDENTIALS = "Proxy-Authorization: Basic " + b64encode(b"me:p@ss").decode()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("tls") / "localhost.pem")


@pytest.fixture
def secure_port(provider, certificate):
    with tls_front(provider.url, certificate) as port:
        yield port


def assert_serves(gateway, account):
    assert gateway.call(CHAT, chat(user="x" * 2_000_000), key=account.key).status == 200
    assert gateway.call(CHAT, chat(stream=True), key=account.key).body.endswith(DONE)
    assert account.charges() == [STANDARD_CHARGE_USD] * 2


def test_plain_calls_go_through_http_proxy_and_netrc_is_not_read(start_gateway, provider, account, tmp_path):
    (tmp_path / ".netrc").write_text("default login someone password private")
    with proxy() as (port, heads):
        env = {"HTTP_PROXY": f"me:p%40ss@127.0.0.1:{port}", "HOME": tmp_path, "NETRC": tmp_path / ".netrc"}
        assert_serves(start_gateway(env=UNSET | env), account)
    assert {head.split()[1] for head in heads} == {provider.url + CHAT, os.environ["AWS_ENDPOINT_URL"] + "/"}
    assert all(CREDENTIALS in head for head in heads)
    assert provider.requests[0].headers["authorization"] == f"Bearer {PROVIDER_KEY}"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_tls_calls_are_tunnelled_through_https_proxy(
    start_gateway, provider, account, certificate, secure_port, scheme
):
    with (
        proxy(certificate if scheme == "https" else None) as (port, heads),
        tls_front(os.environ["AWS_ENDPOINT_URL"], certificate) as table_port,
    ):
        env = {"https_proxy": f"{scheme}://me:p%40ss@localhost:{port}", "SSL_CERT_FILE": certificate}
        env["AWS_ENDPOINT_URL"] = f"https://localhost:{table_port}"
        assert_serves(start_gateway(standard_catalog(f"https://localhost:{secure_port}/v1"), UNSET | env), account)
    assert {head.split(" HTTP")[0] for head in heads} == {f"CONNECT localhost:{to}" for to in (secure_port, table_port)}
    assert all(CREDENTIALS in head and PROVIDER_KEY not in head for head in heads)
    assert "proxy-authorization" not in provider.requests[0].headers


def test_the_command_line_reaches_the_tables_through_a_proxy_too(account, certificate):
    with proxy() as (port, heads), tls_front(os.environ["AWS_ENDPOINT_URL"], certificate) as table_port:
        env = {"HTTPS_PROXY": f"127.0.0.1:{port}", "SSL_CERT_FILE": certificate, "PYTHONWARNINGS": "error"}
        env = environment(UNSET | env | {"AWS_ENDPOINT_URL": f"https://localhost:{table_port}"})
        done = subprocess.run([*FAREBOX, "balance", account.name, "--json"], env=env, capture_output=True, text=True)
    assert (done.stderr, json.loads(done.stdout)["balance_usd"]) == ("", "10.00")
    assert heads[0].startswith(f"CONNECT localhost:{table_port} ")


def test_a_proxys_refusal_is_logged_without_its_password(start_gateway, account, secure_port):
    with proxy(refuses=True) as (port, _):
        env = UNSET | {"HTTPS_PROXY": f"http://me:hunter2@127.0.0.1:{port}"}
        gateway = start_gateway(standard_catalog(f"https://localhost:{secure_port}/v1"), env)
        assert error_of(gateway.call(CHAT, chat(), key=account.key)) == (502, "provider_unreachable", None)
    assert "status 407" in gateway.log and "hunter2" not in gateway.log


def test_ssl_cert_file_names_what_is_trusted(start_gateway, account, certificate, secure_port):
    catalog = standard_catalog(f"https://localhost:{secure_port}/v1")
    assert_serves(start_gateway(catalog, UNSET | {"SSL_CERT_FILE": certificate}), account)


@pytest.mark.parametrize("fault", ["unknown issuer", "another name"])
def test_a_wrong_certificate_gets_no_request(start_gateway, provider, account, certificate, secure_port, fault):
    host, trusted = ("localhost", None) if fault == "unknown issuer" else ("127.0.0.1", certificate)
    gateway = start_gateway(standard_catalog(f"https://{host}:{secure_port}/v1"), UNSET | {"SSL_CERT_FILE": trusted})
    assert error_of(gateway.call(CHAT, chat(), key=account.key)) == (502, "provider_unreachable", None)
    assert provider.requests == [] and "CERTIFICATE_VERIFY_FAILED" in gateway.log


@pytest.mark.parametrize("name", ["no_proxy", "NO_PROXY"])
@pytest.mark.parametrize(
    ("no_proxy", "host", "is_proxied"),
    [
        ("", "models.example", True),
        ("*", "models.example", False),
        ("other.example, Models.example", "eu.models.example:8000", False),
        (".models.example", "eu.models.example", False),
        ("models.example", "notmodels.example", True),
        ("models.example:8000", "models.example:8001", True),
        ("10.0.0.0/8", "10.1.2.3:8000", False),
        ("10.0.0.0/8", "11.1.2.3", True),
        ("::1", "[::1]:8000", False),
    ],
)
def test_no_proxy_takes_names_suffixes_and_networks(monkeypatch, name, no_proxy, host, is_proxied):
    for variable in PROXY_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv(name, no_proxy)
    assert bool(Route(f"http://{host}").target_prefix) == is_proxied


def test_dev_keeps_its_own_services_away_from_a_proxy(tmp_path):
    with proxy(refuses=True) as (port, heads):
        env = {"HTTP_PROXY": f"http://127.0.0.1:{port}", "HTTPS_PROXY": f"http://127.0.0.1:{port}", "NO_PROXY": "a.b"}
        with Dev(tmp_path, env=UNSET | env) as dev:
            assert dev.call(CHAT, chat(model="demo/chat"), key=dev.key).status == 200
    assert heads == []
