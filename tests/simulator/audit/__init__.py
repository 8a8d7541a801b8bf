"""The auditor. It imports nothing from Farebox, so that the two cannot share a mistake."""
