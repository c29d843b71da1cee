"""The audit trail: a hash chain of what was done, with signed checkpoints.

`entries.py` chooses what is recorded, `chain.py` stores it, and `verifier.py` checks it.
"""
