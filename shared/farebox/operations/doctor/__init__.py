"""Checking a deployment."""
