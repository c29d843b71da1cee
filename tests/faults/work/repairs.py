"""Files that are tampered with and restored by a rule, and files that are only made."""

import contextlib
import itertools
import time
from collections import Counter

from faults.history import LOST, TWICE, Broken
from support.site import write

GOOD = "good\n"


class Repairs:
    def __init__(self, world):
        self._world, self._numbers, self._made = world, itertools.count(), {}
        write(
            world.site.master.folder / "states/repair.sls",
            f"""
            {world.root}/guarded/{{{{ grains.id }}}}/conf:
              file.managed: [{{contents: good}}, {{mode: '0640'}}]
            """,
        )
        for minion in world.minions:
            write(self._conf(minion), GOOD).chmod(0o640)
            beacon = {"integrity": {"paths": [str(self._conf(minion).parent)]}}
            minion.node.configure(beacons=minion.node.settings["beacons"] | beacon)
        world.site.rule(
            """
            name: repair
            match: sentinel/beacon/*/integrity/*/conf
            do:
              it:
                local.state.apply:
                  - tgt: "{{ origin }}"
                  - args: {mods: repair}
            """,
            "repairs.yaml",
        )

    def _conf(self, minion):
        return self._world.root / "guarded" / minion.name / "conf"

    def begin(self):
        pass

    def step(self, rng):
        minion, dice = rng.choice(self._world.minions), rng.random()
        conf, draft = self._conf(minion), self._world.root / "guarded/draft"
        with contextlib.suppress(FileNotFoundError):
            if dice < 0.04:
                conf.write_text("bad\n")
            elif dice < 0.06:
                write(draft, "bad\n").replace(conf)
            elif dice < 0.08:
                conf.chmod(0o666)
            elif dice < 0.1:
                conf.unlink()
        if 0.1 <= dice < 0.2:
            path = conf.with_name(f"made{next(self._numbers)}")
            self._made[str(path)] = (minion.name, time.time())
            write(draft, "x").replace(path)

    def check(self, history):
        logged = Counter(e["data"]["path"] for e in history.tagged("sentinel/beacon/*/integrity/*"))
        for path, (name, made) in self._made.items():
            if not logged[path]:
                yield Broken(LOST, f"{name} never reported {path}")
            # A baseline that is put back to an earlier copy finds the change again.
            elif logged[path] > 1 and not self._world.restored_between(name, made, time.time()):
                yield Broken(TWICE, f"{name} reported {path} {logged[path]} times")
        for minion in self._world.minions:
            yield from self._check_conf(history, minion.name, self._conf(minion))

    def _check_conf(self, history, name, conf):
        reply = None
        for event in history.tagged(f"sentinel/beacon/{name}/integrity/{conf}"):
            reply = yield from history.outcome(
                event, "repair", "state.apply", ("ok", "interrupted", "failed")
            )
        is_right = (
            conf.exists() and conf.read_text() == GOOD and conf.stat().st_mode & 0o777 == 0o640
        )
        # A state run that a crash cut off is not run again, and says so.
        if not is_right and not (reply and reply["status"] == "interrupted"):
            yield Broken(LOST, f"{name} left {conf} wrong")
