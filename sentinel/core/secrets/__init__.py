"""Fetches secrets from Vault, AWS, Google Cloud or GPG, and masks them wherever they turn up.

Start with `backends.py` for fetching, and `masking.py` for masking. Each kind of back end is a
module with `Settings` and `Backend`.
"""
