"""The whole system on loopback, for `farebox dev` and the tests."""
