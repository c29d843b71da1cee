"""Playbooks: steps whose progress is stored, so that a run survives its master.

`definition` turns a file into a plan. `runs.py` stores each run, `engine.py` advances one, and
`service.py` decides when. `rendering.py` keeps templates out of the transactions. `waves` is the
step that changes many hosts a few at a time.
"""
