"""What forwarders and tickets share: their settings, HTTP, signing and redaction.

Start with `destinations.py`. `master/delivery_threads.py` starts a thread for each destination.
"""
