"""Turns a playbook's file, or a Salt orchestration, into a plan of steps. It runs nothing.

`plan.py` has the types, and `playbook.py` parses a file into them.
"""
