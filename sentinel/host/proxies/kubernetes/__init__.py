"""Isolates pods and drains nodes for the Kubernetes proxy. Start with api.py."""
