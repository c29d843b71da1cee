"""What plug-ins import: how to declare functions, states, beacons and the rest.

Start with functions.py, then context.py. registry.py finds the built-in parts and the plug-ins.
"""
