"""Jobs from submission on the master to their return from a minion."""
