"""Reaches hosts with OpenSSH's client. Start with host.py, whose calls agent.py answers."""
