"""The admin API, behind a function URL that takes only IAM credentials."""
