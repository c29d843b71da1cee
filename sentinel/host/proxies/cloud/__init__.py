"""Making and destroying machines, at any provider."""
