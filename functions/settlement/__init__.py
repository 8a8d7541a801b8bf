"""Reads both tables' streams."""
