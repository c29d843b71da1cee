"""OpenSearch, which has the same bulk API as Elasticsearch."""

from sentinel.master.forwarders.sinks.elasticsearch import Settings, Sink

__all__ = ["Settings", "Sink"]
