"""The master's HTTP server: the API, the console, hooks and /metrics."""
