"""Calling providers: the client, their auth and their secrets."""
