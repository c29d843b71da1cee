"""Backs a master up into one encrypted file (`pack.py`), and restores it (`unpack.py`)."""
