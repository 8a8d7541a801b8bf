"""The ASGI app: admit, forward, relay, settle."""
