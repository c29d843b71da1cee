"""Finds the master's health problems, and opens a ticket for each problem in the fleet.

Start with `monitor.py`, which runs every check.
"""
