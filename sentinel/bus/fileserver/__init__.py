"""The files behind `salt://`: `roots.py` serves them, and `cache.py` fetches them to a minion."""
