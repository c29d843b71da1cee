"""Jobs on the master, from a request to the minions' returns.

Start with `submit.py`, the only way to make a job. `fleet.py` resolves targets, `approval_queue.py`
holds jobs for a person where `holds.py` says so, `outbox.py` stores each job's state, `lanes.py`
gives their order, and `recalls.py` takes them back for a pause.
"""
