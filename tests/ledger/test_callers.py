"""A gateway's cached caller cannot outlive a change."""

import pytest

from farebox.ledger.callers import Callers
from farebox.ledger.holding import Stale, place_hold
from farebox.ledger.rules.keys import hash_of
from tests.support.ledger import later


@pytest.mark.parametrize("nanos", [1, 10**12], ids=["a hold that fits", "one that does not"])
def test_fit_output_on_a_resource_with_no_limits_reaches_a_cached_caller(account, nanos):
    async def job(store):
        callers = Callers(store)
        cached = await callers.fresh(hash_of(account.key))
        account.run("resource", "update", "default", "--fit-output")
        with pytest.raises(Stale):
            await place_hold(store, cached, nanos, model="m/one", protocol="chat", request_id="req_test")
        return await callers.fresh(hash_of(account.key))

    caller = later(0, job)
    assert (caller.resource.terms.fit_output, caller.purses) == (True, (caller.account,))
