"""Events, purses, terms and keys: what the ledger means. No I/O."""
