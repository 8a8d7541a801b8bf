"""What operators do, written once. The CLI, the admin API and the console are three faces on it."""

from typing import Any

# What an operation returns is what `--json` and the admin API show, with dollars as decimal strings.
Json = dict[str, Any]
