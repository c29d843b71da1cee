"""Beacons: what watches a host and turns its logs, files and processes into events.

The interface is in `sentinel/plugin/beacons.py`, and the built-in beacons are in `library/`. Here,
start with `supervisor.py`, which starts a `runner.py` thread for each beacon in `definitions.py`.
The other modules are sources (`tail`, `journal`, `polling`, `inotify_relay`) and their helpers.
"""
