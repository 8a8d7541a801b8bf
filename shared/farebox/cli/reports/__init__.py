"""The commands that only read: usage, statements, events, and what became of a call."""
