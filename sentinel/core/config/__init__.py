"""Reads the settings files, and YAML in general, with errors that name the file and line.

Start with `settings.py` for what can be set, and `loader.py` for how the files are found.
`schema.build` turns any parsed YAML into a typed struct.
"""
