"""The built-in beacons, one module each. A module is imported only when its beacon is needed.

`heartbeat.py` is the shortest, and `ssh_auth.py` shows how to follow a log. Modules whose names
begin with `_` are shared parts. The master imports a beacon's module to read its declaration, so
those that the built-in rules use import psutil and their sources only when they run.
"""
