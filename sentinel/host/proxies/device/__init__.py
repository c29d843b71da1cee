"""Routers and switches, through their command lines."""
