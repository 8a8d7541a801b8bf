"""All that is decided about a request before a provider is called: its models, its edits and its hold."""
