"""What travels between master and minion, and the keys that protect it.

Start with `wire.py`, which lists every message. A minion uses `dialler.py` to enrol
(`enrolment.py`) and open a `link.py`. The master's ends are `enrolment_server.py` and `server.py`.
"""
