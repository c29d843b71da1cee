"""Logins are ended. Each is an orphaned shell with children, in an audit session of its own."""

import contextlib

import psutil

from sentinel.model.errors import SentinelError

from faults.history import LOST, UNDONE, Broken

#: Setting the login id starts a new audit session, as PAM does.
LOGIN = (
    "printf 65534 > /proc/$$/loginuid; printf '%s ' $$;"
    "for n in 1 2 3 4; do sleep 1d >&- 2>&- & printf '%s ' $!; done; exec sleep 1d >&- 2>&-"
)


def _states(processes):
    states = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            states += [process.status()] if process.is_running() else []
    return [state for state in states if state != psutil.STATUS_ZOMBIE]


class Logins:
    def __init__(self, world):
        self._world, self._logins = world, []
        #: By minion: a request that the master did not take. It is used for the next one.
        self._unsent = {}

    def begin(self):
        # So that the checks have an ended login, whatever the faults do to the others.
        minion = self._world.minions[0]
        reply = self._world.site.run(minion.name, *self._log_in(minion), "duration=1s")[minion.name]
        assert reply["status"] == "ok" and reply["return"]["count"] == 5, reply

    def _log_in(self, minion):
        pids = minion.machine.run("setsid", "--fork", "sh", "-ec", LOGIN).stdout.split()
        self._logins.append([psutil.Process(int(pid)) for pid in pids])
        last = self._logins[-1][-1]
        return "contain.end_login", str(last.pid), f"started={last.create_time()}"

    def step(self, rng):
        minion, roll, duration = rng.choice(self._world.minions), rng.random(), rng.uniform(0.2, 2)
        if roll < 0.02:
            name, site = minion.name, self._world.site
            request = self._unsent.pop(name, None) or self._log_in(minion)
            try:
                site.run(name, *request, f"duration={duration:.3f}", queue=True, wait=False)
            except SentinelError:
                self._unsent[name] = request

    def check(self, history):
        returns = (event["data"] for event in history.tagged("sentinel/job/*/ret/*"))
        ended = {
            process["pid"]
            for data in returns
            if data["fun"] == "contain.end_login" and data["success"]
            for process in data["return"].get("processes", ())
        }
        for processes in self._logins:
            states, pid = _states(processes), processes[0].pid
            if psutil.STATUS_STOPPED in states:
                yield Broken(UNDONE, f"the login of process {pid} was left stopped")
            elif states and pid in ended:
                yield Broken(LOST, f"the login of process {pid} was reported ended, but runs")
