"""Settings, and YAML that remembers its line numbers."""
