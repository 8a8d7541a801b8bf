"""The admin API: the operations over HTTP, for a product's backend."""
