"""Runs Jinja in a sandbox, so that text from an event can never become YAML structure or code.

A template yields YAML with placeholders; that is parsed, and only then are the values put in
(`binding`). Rules start at `templates.py`. States and pillar start at `sls.py`.
"""
