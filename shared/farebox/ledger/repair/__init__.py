"""Replaying events, to verify State or to rebuild it."""
