"""The commands that change accounts, credit, resources and keys."""
