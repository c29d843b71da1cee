"""Packages and their repositories, under apt and under dnf or yum. Start with manager.py."""
