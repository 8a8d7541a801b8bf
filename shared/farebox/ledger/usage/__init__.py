"""Usage summed by day, and the reports that read it."""
