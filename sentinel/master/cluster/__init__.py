"""High availability: several masters that share a PostgreSQL store.

Start with `membership.py`, which tracks who is alive and elects the leader. `presence.py` shares
which minions are connected where, and `master_info.py` finds differences in set-up.
"""
