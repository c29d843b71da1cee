"""The parts of the `integrity` beacon. Start with `source.py`."""
