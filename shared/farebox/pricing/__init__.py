"""Rates, the size of a hold, and the bill. No I/O."""
