"""A record of each run of a command, kept outside every disk that faults touch."""

from collections import defaultdict


class RunLog:
    def __init__(self, path):
        self._path = path
        path.touch()

    def command(self, name):
        return f"echo {name} $EPOCHREALTIME >> {self._path}"

    def runs(self):
        """The real times at which each name was written."""
        times = defaultdict(list)
        for name, instant in map(str.split, self._path.read_text().splitlines()):
            times[name].append(float(instant))
        return times
