"""Checking a catalog file and adding models to it."""
