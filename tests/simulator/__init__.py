"""A seeded simulator of the whole ledger under faults. docs/ledger-rules.md says how to run it."""
