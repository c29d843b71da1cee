"""Event-driven security automation. CONTRIBUTING.md has the map of the packages.

The daemons start in `minion/daemon.py` and `master/daemon.py`, and the command in `cli/main.py`.
"""

__version__ = "0.2.0"
