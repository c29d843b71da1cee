"""Findings of vulnerability scanners. `formats` parses their reports, `imports.py` and `merge.py`
bring a report into the store, and `finding_store.py` queries it."""
