"""The master's HTTP side. Only `settings`, `plain` and `serving` work without the `api` extra."""
