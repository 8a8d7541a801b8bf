"""The endpoints that Farebox answers by itself."""
