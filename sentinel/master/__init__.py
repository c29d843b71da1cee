"""The master daemon. Start with `daemon.py`, which builds its parts and starts its threads.

Events arrive in `intake`, are judged in `reactor`, and leave through `forwarders` and `tickets`.
`operations` holds all that a user can ask, over the control socket or through `api`. `runners` are
the functions that run on the master. `cluster` lets several masters share a database, and `syndic`
links a regional master to a central one.
"""
