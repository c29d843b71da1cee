"""Scheduled jobs, as both daemons read (`definition`) and time (`timing`) them.

The schedulers themselves are `minion/schedule` and `master/schedule.py`.
"""
