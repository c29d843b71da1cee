"""How files, packages, services and accounts work on Linux. Functions and states share this.

Each module has one subject. programs.py runs the system's tools for all of them.
"""
