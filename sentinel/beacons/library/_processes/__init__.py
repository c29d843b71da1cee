"""Follows the host's processes, for the `privilege` and `process` beacons.

`listener.py` runs a feed (`kernel_feed.py` or `polling_feed.py`), which yields the facts in
`facts.py`. `source.py` turns them into a beacon's events.
"""
