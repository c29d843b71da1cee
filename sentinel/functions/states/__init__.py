"""Compiles SLS files into ordered steps, and runs them."""
