"""Waves: a step that changes many members, a few at a time.

Start with `rollout.py`, which runs the batches. `member_rollout.py` runs one member's phases.
"""
