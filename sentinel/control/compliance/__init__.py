"""Compliance on the master. `reports.py` stores minions' results and their history, `waivers.py`
the waivers, and `views.py` and `export.py` present them."""
