"""Jobs that a minion starts by itself, at intervals or by cron. Start with `scheduler.py`."""
