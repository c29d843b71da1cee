"""What the master and the minion both do with a job.

`actions` reads a rule's actions into requests, `validation` turns a request into a job, and
`execution` runs one. The master's queue is in `control/jobs`, and the minion's in `minion`.
"""
