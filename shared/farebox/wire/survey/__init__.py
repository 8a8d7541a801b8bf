"""Finding all in a request that costs money or reaches stored data. The caller's own data is never looked into."""
