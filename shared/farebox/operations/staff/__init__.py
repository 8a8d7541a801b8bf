"""A staff list: a spreadsheet of people and teams, which an account's resources are made to match."""
