"""Collects evidence on a minion, and keeps it until it is uploaded. Start with collector.py."""
