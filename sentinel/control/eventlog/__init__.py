"""The master's event log. Start with `log.py`, which appends and reads.

`cursors.py` stores how far each reader has come, `index.py` and `search.py` find events, and
`retention.py` removes old ones.
"""
