"""Runs the reactor on the master: reads the event log, and turns decisions into jobs.

Start with `service.py`. The rules themselves are loaded and judged in `sentinel.reactor`.
`rule_distribution.py` and `minion_reports.py` are the master's side of rules that run on minions.
`deferred_events.py` and `unresolved_actions.py` hold what must wait for pillar.
"""
