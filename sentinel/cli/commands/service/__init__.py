"""The master under systemd: its account, its files and its join command."""
