"""Users' regular expressions: Python's syntax and results, but no text can make one stall a daemon.

Start with `regex.py`. `syntax` reads a pattern, `alphabets` spells its characters for an engine,
and `linear` and `timed` are the two engines.
"""
