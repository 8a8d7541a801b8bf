"""Farebox beside other gateways on one fake provider: `python -m benchmarks --help`."""
