"""Sends the event log to SIEMs and other destinations.

Start with `worker.py`, which runs one forwarder. `sinks/` has a module for each `type`, and
`formats/` one for each `format`.
"""
