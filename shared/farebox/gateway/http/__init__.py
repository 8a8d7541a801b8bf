"""The caller's side of a request: its body, its response and the server."""
