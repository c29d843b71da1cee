"""The proxy for an AWS account. Start with proxy.py."""
