"""The built-in state functions."""
