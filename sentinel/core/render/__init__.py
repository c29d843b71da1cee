"""Sandboxed Jinja whose values are bound into YAML after it is parsed."""
