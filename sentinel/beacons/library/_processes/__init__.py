"""Follows the host's processes, for the `privilege` and `process` beacons.

`source.py` runs a feed (`kernel_feed.py` or `polling_feed.py`), which yields the facts in
`facts.py`. It then turns them into a beacon's events.
"""
