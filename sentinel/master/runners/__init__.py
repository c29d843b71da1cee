"""Functions that run on the master: `sentinel run`, and the `runner.` and `wheel.` actions.

Each module without a leading underscore is one runner. Its functions get a `RunnerContext`.
"""
