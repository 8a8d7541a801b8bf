"""The gateway: `streaming` behind Lambda Web Adapter, or `buffered` behind Mangum."""
