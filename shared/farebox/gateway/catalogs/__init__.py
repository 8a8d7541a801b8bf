"""Which catalog a new request gets: the newest good one that was published, or else the gateway's own file."""
