"""Reads and edits the settings that the hardening states judge, on a host or in an image."""
