"""Sigma rules. `parser.py` reads a document, `matcher.py` compiles its detection, `builder.py`
makes a reactor rule of it, and `catalogue.py` links rules and responses across files.

Only the parser and the matcher import pySigma, and only when there is a Sigma rule.
"""
