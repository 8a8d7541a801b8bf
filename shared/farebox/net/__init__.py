"""Outgoing HTTP/1.1: routes through proxies, pooled connections and responses."""
