"""What operators do, written once. The CLI, the admin API and the console are three faces on it."""
