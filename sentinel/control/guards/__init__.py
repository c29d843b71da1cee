"""The stored limits on automatic actions: budgets, approvals, pauses and silences.

`jobs/approval_queue.py` applies them to each job that a rule asks for.
"""
