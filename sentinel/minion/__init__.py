"""The minion daemon: it runs beacons, sends their events to a master, and runs the master's jobs.

Start with `daemon.py`, which starts every thread. `uplink.py` is the connection to the master,
`job_inbox.py` and `job_runner.py` store and run jobs, and `services.py` holds what they share.
"""
