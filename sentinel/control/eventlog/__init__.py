"""Where events rest: the minion's spool and the master's log."""
