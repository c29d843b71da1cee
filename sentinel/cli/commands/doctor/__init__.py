"""`sentinel doctor` examines a host's set-up. It changes nothing, and says how to fix each finding.

Start with `command.py`, which lists the checks.
"""
