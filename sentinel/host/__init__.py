"""The machine that a job acts on. Start with local.py, the `Host` that functions use.

system/ knows files, packages, services and accounts. containment/ holds leases, evidence/ collects
evidence, and proxies/ reaches targets that cannot run a minion.
"""
