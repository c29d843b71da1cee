"""Jobs that a minion or a master starts by itself, at intervals or by cron."""
