"""The operator's console: server-rendered pages on the operations, for one machine's browser."""
