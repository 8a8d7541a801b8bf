import asyncio
import inspect

import pytest

from tests.support.purses import Purses


@pytest.fixture
def purses(monkeypatch):
    monkeypatch.setenv("FAKE_API_KEY", "sk-unused")
    return Purses()


def pytest_pyfunc_call(pyfuncitem):
    """A test in this folder may be a coroutine."""
    if inspect.iscoroutinefunction(pyfuncitem.obj):
        names = inspect.signature(pyfuncitem.obj).parameters
        asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True
    return None
