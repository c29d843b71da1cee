"""Evidence in several pieces. Whatever a job says that it collected must reach the master whole."""

import contextlib
import hashlib
import os

from sentinel.model.errors import SentinelError

from faults.history import LOST, TWICE, Broken

#: It must leave room on the small disks for the rest of the work.
MOST = 16


class Evidence:
    def __init__(self, world):
        self._world, self._asked = world, 0
        (sample := world.root / "sample").write_bytes(os.urandom(300_000))
        self._request = ("forensics.collect", f"paths={sample}", "max_size=1500KiB")

    def begin(self):
        replies = self._world.site.run("web*", *self._request)
        assert [reply["status"] for reply in replies.values()] == ["ok"] * 2

    def step(self, rng):
        minion = rng.choice(self._world.minions)
        if rng.random() < 0.02 and self._asked < MOST:
            with contextlib.suppress(SentinelError):
                self._world.site.run(minion.name, *self._request, queue=True, wait=False)
                self._asked += 1

    def check(self, history):
        site = self._world.site
        records = {record["id"]: record for record in site.ask("evidence.list")}
        for event in history.tagged("sentinel/job/*/ret/*"):
            if (reply := event["data"])["fun"] != "forensics.collect":
                continue
            if reply["status"] == "ok" and reply["return"]["id"] not in records:
                yield Broken(LOST, f"evidence {reply['return']['id']} never arrived")
            elif reply["status"] == "failed" and not any(
                excuse in reply["return"] for excuse in ("no room", "No space")
            ):
                yield Broken(LOST, f"{reply['id']} collected nothing: {reply['return']}")
        for key, record in records.items():
            if (logged := len(history.tagged(f"sentinel/evidence/{key}/stored"))) != 1:
                yield Broken(TWICE if logged else LOST, f"evidence {key} was stored {logged} times")
            elif not record["stored"]:
                yield Broken(LOST, f"evidence {key} is unfinished")
            else:
                _, *pieces = site.ask("evidence.get", id=key)
                if hashlib.sha256(b"".join(pieces)).hexdigest() != record["sha256"]:
                    yield Broken(LOST, f"evidence {key} is damaged")
