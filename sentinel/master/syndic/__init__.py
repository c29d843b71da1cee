"""Regional masters (syndics) under a central one.

Start with `uplink.py`: in a region, it sends events up (`feed.py`) and takes jobs (`jobs.py`). On
the central master, `receiver.py` stores what arrives.
"""
