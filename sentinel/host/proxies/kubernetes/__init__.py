"""What the Kubernetes proxy does in its cluster."""
