"""The execution functions that `exec`, `call` and `local.` actions run. Each file is a module."""
