"""The master's HTTP server: the API, the console, hooks and /metrics.

Start with `routes.py`, which maps each path to an operation. `app.py` builds the application.
"""
