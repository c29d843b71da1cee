"""What forwarders and tickets share: their settings, HTTP, signing and redaction.

Start with `destinations.py`. `master/leader_tasks.py` starts a thread for each destination.
"""
