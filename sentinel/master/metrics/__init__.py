"""Prometheus metrics and the health check. `endpoints.py` answers the requests, `counters.py`
counts from the event log, and `prometheus.py` formats the result."""
