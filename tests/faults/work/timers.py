"""The master's own schedule: a runner that is due every two seconds, and one due once."""

from faults.history import LOST, TWICE, Broken


class Timers:
    def __init__(self, world):
        self._world, self._seen = world, None
        often = {"function": "manage.up", "seconds": 2}
        once = {"function": "manage.down", "days": 30}
        world.site.master.configure(schedule={"often": often, "once": once})

    def begin(self):
        self._world.site.await_returns("manage.down")

    def step(self, rng):
        pass

    def check(self, history):
        jobs = [event["data"] for event in history.tagged("sentinel/job/*/new")]
        if (count := sum(job["user"] == "schedule:once" for job in jobs)) != 1:
            yield Broken(TWICE if count else LOST, f"the monthly job was started {count} times")
        often = [job["jid"] for job in jobs if job["user"] == "schedule:often"]
        ended = {e["data"]["jid"] for e in history.tagged("sentinel/job/*/*/_master")}
        if unanswered := set(often[:-1]) - ended:
            yield Broken(LOST, f"the scheduled jobs {sorted(unanswered)[:5]} never ended")
        self._seen = len(often) if self._seen is None else self._seen
        if len(often) == self._seen:
            yield Broken(LOST, "the master's schedule stands still")
