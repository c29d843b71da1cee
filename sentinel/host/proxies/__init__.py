"""What the master can stand in for: a module for each `type`, with `Settings` and `proxies`."""
