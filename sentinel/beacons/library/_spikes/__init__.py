"""What the cpu, load, memory, disk and network beacons share. Start with `sampler.py`."""
