"""Fixtures for the whole suite. Tests share one cloud, pump, provider and gateway, but not an account."""

import gc
import os
import signal
from contextlib import ExitStack, closing
from functools import partial

import pytest
from hypothesis import settings

from farebox.local.environment import leave_real_aws
from tests.support.accounts import Account
from tests.support.catalog import PROVIDER_KEY, standard_catalog
from tests.support.processes import Gateway
from tests.support.provider import FakeProvider
from tests.support.real_model import RealModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

gc.set_threshold(50_000)

# In parallel a file stays on one worker, so a long one that started last would leave the other cores idle.
LONGEST_TESTS = ("/test_soak.py", "/engines/", "/agents/", "/test_seeds.py", "/test_large_bodies.py")
SHARED_TABLES = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")


def pytest_configure():
    """No test may reach a real account or provider, whatever the shell has set."""
    # A suite started in the background ignores Ctrl-C, and its children, which some tests interrupt, would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    leave_real_aws()
    for name in list(os.environ):
        if name.startswith(("FAREBOX_", "OPENAI_", "ANTHROPIC_")) or name.endswith("_API_KEY"):
            del os.environ[name]
    os.environ.update(AWS_ENDPOINT_URL="http://127.0.0.1:0", SAM_CLI_TELEMETRY="0", FAKE_API_KEY=PROVIDER_KEY)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would search the SDKs, moto and every test again.


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        reporter.write_line("\nA test was skipped, which --no-skips forbids.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def cloud():
    """The `farebox.local.cloud.Cloud` that `os.environ` names from now on, for boto3, the CLI and child processes."""
    from farebox.local.cloud import Cloud

    with Cloud() as cloud:
        os.environ.update(cloud.env)
        yield cloud


@pytest.fixture(scope="session")
def session_pump(cloud, pytestconfig):
    from farebox.local.pump import Pump
    from farebox.workers import handlers

    pump = Pump(cloud, handlers.settle, handlers.sweep, sweep_seconds=None)
    pump.start()
    pytestconfig.stash[SHARED_TABLES] = cloud, pump
    yield pump
    pump.stop()


@pytest.fixture(scope="module", autouse=True)
def tables_emptied_after_each_file(pytestconfig):
    """So that what scans them does not slow down as the suite grows."""
    yield
    if started := pytestconfig.stash.get(SHARED_TABLES, None):
        cloud, pump = started
        pump.drain()
        cloud.storage.clear()


@pytest.fixture
def pump(session_pump):
    """The running `Pump`: `stop()`, `start()`, `drain()`, `sweep()`, `deliveries = 2`.

    It is put right after the test, which fails if settlement gave up on a record (unless the test clears `failed`).
    """
    yield session_pump
    session_pump.drain()
    session_pump.deliveries = 1
    session_pump.start()
    failed, session_pump.failed = session_pump.failed, []
    assert not failed


@pytest.fixture
def new_account(pump):
    """`new_account("0.25", "--overdraft", "2")` makes an `Account`."""
    return partial(Account, pump)


@pytest.fixture
def account(new_account):
    """An `Account` with $10."""
    return new_account()


@pytest.fixture(scope="session")
def session_provider():
    with closing(FakeProvider()) as provider:
        yield provider


@pytest.fixture
def provider(session_provider):
    """The `FakeProvider` behind `gateway`, with no requests and no script."""
    session_provider.reset()
    yield session_provider
    session_provider.reset()


@pytest.fixture(scope="session")
def make_gateway(cloud, session_provider, tmp_path_factory):
    """`with make_gateway(catalog_toml, env={...}) as gateway:`, for fixtures wider than a test."""

    def make(catalog=None, env=None, arguments=(), *, fresh=False):
        path = tmp_path_factory.mktemp("gateway") / "catalog.toml"
        path.write_text(catalog or standard_catalog(session_provider.base_url))
        return Gateway(path, env, arguments, fresh=fresh)

    return make


@pytest.fixture
def start_gateway(make_gateway, provider):
    """`start_gateway(catalog=None, env=None, arguments=())` gives a `Gateway` of the test's own, which it may kill."""
    with ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(make_gateway(*given, **named))


@pytest.fixture(scope="session")
def session_gateway(make_gateway):
    with make_gateway() as gateway:
        yield gateway


@pytest.fixture
def gateway(session_gateway, provider):
    """The shared `Gateway`, serving `tests.support.catalog`. Its log of this test is shown if the test fails."""
    start = session_gateway.log_file.stat().st_size
    yield session_gateway
    with session_gateway.log_file.open("rb") as log:
        log.seek(start)
        print(log.read(20_000).decode(errors="replace"))


@pytest.fixture(scope="session")
def real_model():
    """A `RealModel`. Tests that use it get the `real_model` marker."""
    with RealModel() as model:
        yield model


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not any(part in item.nodeid for part in LONGEST_TESTS))
    for item in items:
        if "real_model" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.real_model)
            item.add_marker(pytest.mark.timeout(1200))
