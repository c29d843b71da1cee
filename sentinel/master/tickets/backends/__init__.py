"""A module for each receiver `type`, with `Settings` and `Backend`. `webhook.py` is the
simplest."""
