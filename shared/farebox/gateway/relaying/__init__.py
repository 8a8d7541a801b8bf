"""An admitted request: calling its providers, passing the answer on, and ending with its charge."""
