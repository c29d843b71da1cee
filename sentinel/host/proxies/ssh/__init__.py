"""Hosts that are reached with OpenSSH's client."""
