"""Evidence: collected on a minion, sent in pieces, and kept by the master."""
