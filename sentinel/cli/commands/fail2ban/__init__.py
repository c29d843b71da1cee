"""Reads the configuration of fail2ban, for `import fail2ban`."""
