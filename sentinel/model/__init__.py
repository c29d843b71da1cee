"""Plain values and errors that every other package uses. Nothing here does I/O.

Start with `events.py`, `jobs.py` and `leases.py`. The names in `errors.py` and `kinds.py` that the
manual lists are public.
"""
