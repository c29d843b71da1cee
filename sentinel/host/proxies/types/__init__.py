"""A module for each `type` under `proxies`, with a `Settings` class and a `proxies` function."""
