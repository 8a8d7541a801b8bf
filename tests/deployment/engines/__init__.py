"""The stack and the ledger on software that nobody here wrote, in a network namespace with only loopback."""
