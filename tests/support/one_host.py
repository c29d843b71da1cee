"""`sentinel up` on a throwaway machine, with nothing but the shipped configuration."""

import subprocess

from support.site import Site
from support.waiting import until


class OneHost:
    """A master and its minion in one folder. `site` speaks to the master."""

    def __init__(self, machine, root):
        self.machine, self.site = machine, Site(machine, root)
        (self.site.master.folder / "master").unlink()
        self.folder, self.cli, self.json = self.site.master.folder, self.site.cli, self.site.json
        self._terminal = root / "terminal"

    def up(self):
        with self._terminal.open("wb") as terminal:
            command = ("sentinel", "-c", self.folder, "up")
            self.process = self.machine.start(*command, stdout=terminal, stderr=subprocess.STDOUT)
        self.await_shown("Ctrl-C")
        return self

    def shown(self):
        return self._terminal.read_text()

    def await_shown(self, text):
        until(lambda: text in self.shown() or self.process.poll() is not None, timeout=60)
        assert text in self.shown(), self.shown()

    def services(self):
        """By name, why a service is not watched; empty if it is."""
        (minion,) = self.site.ask("health")[0]["minions"].values()
        return minion["services"]

    def await_watched(self, *names):
        until(lambda: all(self.services().get(name) == "" for name in names), 60, step=0.2)

    def blocked(self):
        return sorted({lease["subject"] for lease in self.site.ask("lease.list")})

    def problems(self):
        """In a network namespace, the kernel gives the privilege beacon no events."""
        reasons = (each["reason"] for each in self.site.ask("health")[0]["problems"])
        return [reason for reason in reasons if not reason.startswith("beacon privilege")]
