"""Containment as leases: held by the minion, mirrored on the master."""
