"""A module for each forwarder `type`, with `Settings` and `Sink`. `webhook.py` is the simplest."""
