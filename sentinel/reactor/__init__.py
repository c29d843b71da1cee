"""Loads rules, and evaluates them against events. It does not act, and runs on both daemons.

`loader.py` reads the files, `compiler.py` turns each document into a `Rule`, and `evaluator.py`
evaluates an event and returns decisions. `correlation.py` and `windows.py` count events over time.
`master/reactor` and `minion/rules.py` carry the decisions out.
"""
