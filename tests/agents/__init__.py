"""Coding agents and agent frameworks, run against a gateway with no network but loopback."""
