"""The audit trail: a hash chain of what was done, and the signatures that pin it."""
