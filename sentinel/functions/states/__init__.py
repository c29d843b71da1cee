"""Compiles SLS files into ordered steps, and runs them. library/ holds the state functions.

Start with request.py. A run then passes through declarations, steps, requisites, plan and engine.
"""
