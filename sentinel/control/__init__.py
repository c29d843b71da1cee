"""The master's stored state and the rules that guard it. It has no sockets and no threads.

`eventlog` is the log of all events, `jobs` turns requests into jobs, `access` decides who may do
what, `guards` holds automatic actions back, and `audit` records all of it. `compliance` and
`findings` hold what hosts and scanners report. Start with `jobs/submit.py`.
"""
