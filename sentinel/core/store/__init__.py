"""Durable storage: transactions, change notices and migrations."""
