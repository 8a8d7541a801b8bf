"""A seeded simulator of the whole ledger under faults. docs/ledger.md says how to run it and what it checks."""
