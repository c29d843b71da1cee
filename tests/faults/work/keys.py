"""Minions rotate their keys, and stay in touch. A revoked token stays revoked."""

import contextlib

from sentinel.bus.keys import CurveKey, fingerprint
from sentinel.model.errors import SentinelError

from faults.history import LOST, Broken


class Keys:
    def __init__(self, world):
        self._world = world
        self._waiting = list(world.minions)
        self._valid, self._revoked = [], set()

    def begin(self):
        for _ in range(10):
            made = self._world.site.ask("token.create", name="to-revoke", role="viewer")
            self._valid.append(made[0]["id"])

    def step(self, rng):
        # Once each: a master that is put back to before two rotations cannot follow.
        if self._waiting and rng.random() < 0.02:
            with contextlib.suppress(SentinelError):
                self._world.site.run(self._waiting.pop().name, "key.rotate", wait=False)
        if self._valid and rng.random() < 0.02:
            with contextlib.suppress(SentinelError):
                self._world.site.ask("token.revoke", id=(token := self._valid.pop()))
                self._revoked.add(token)

    def check(self, history):
        # A full disk can keep a revocation out of the list that a restored master reads.
        if "revocations cannot be copied" not in self._world.site.master.log():
            for token in self._revoked & {
                each["id"] for each in self._world.site.ask("token.list")
            }:
                yield Broken(LOST, f"the revoked token {token} is valid again")
        keys = self._world.site.list_keys()
        accepted = {key["fingerprint"] for key in keys if key["state"] == "accepted"}
        for minion in self._world.minions:
            if (
                fingerprint(CurveKey.load_or_create(minion.node.keys / "minion.key").public)
                not in accepted
            ):
                yield Broken(LOST, f"the master does not accept {minion.name}'s present key")
