"""Proxies, for targets that cannot run a minion. Start with definitions.py, then types/.

The other packages here hold what each type of proxy needs to reach its target.
"""
