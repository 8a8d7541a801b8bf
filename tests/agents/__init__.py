"""Claude Code and Codex, run against a gateway with no network but loopback."""
