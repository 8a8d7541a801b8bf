"""Farebox: a serverless LLM gateway with prepaid credit."""
