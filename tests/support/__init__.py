"""The shared test harness. Its fixtures are in tests/conftest.py."""
