"""Functions that run on the master: `run`, and `runner.` and `wheel.` actions."""
