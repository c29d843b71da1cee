"""Drives routers and switches through their command lines. Start with console.py."""
