"""Lets a job's command finish while the minion is stopped, and the job go on after the restart."""
