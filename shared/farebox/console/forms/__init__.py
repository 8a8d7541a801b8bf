"""The forms. Each that changes the ledger may be sent twice, and acts once."""
