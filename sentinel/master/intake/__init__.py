"""The master's side of each connection: it stores what minions send, and hands out their jobs.

Start with `delivery.py`, which explains why nothing is lost or doubled, and then read
`minion_sessions.py`. `admission.py` slows down minions that send too much, by `quotas.py` and
`backpressure.py`.
"""
