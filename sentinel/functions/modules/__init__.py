"""Execution functions: what `exec`, `call` and `local.` actions run."""
