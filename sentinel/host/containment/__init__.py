"""Containment as leases, each of which ends by itself. Start with lease_manager.py.

The kernel times out blocks and isolation. Every other kind is an action that reversible.py runs.
"""
