"""Failed logins that become short blocks, some of protected addresses; and long blocks."""

import json
import time

from faults.history import LOCKED_OUT, LOST, UNDONE, Broken, in_order_once
from faults.world import PROTECTED
from support.site import append, failed_login

SECONDS = 3
LONG_TERM, RELEASED = "203.0.113.1", "203.0.113.2"
#: Addresses that start so are left to `Botnet` and to `WebAttacks`.
BOTNET, WEB_CLIENTS = _OTHERS = "11.", "12."


def blocked(minion):
    """The kernel's own word: seconds left by address, or None where it has no timeout."""
    entries = json.loads(minion.machine.sh("nft --json list ruleset"))["nftables"]
    sets = (entry["set"] for entry in entries if entry.get("set", {}).get("table") == "sentinel")
    members = (member for each in sets for member in each.get("elem", ()))
    elements = (m["elem"] if isinstance(m, dict) else {"val": m} for m in members)
    return {element["val"]: element.get("expires") for element in elements}


def _blocks_among(leases):
    blocks = (lease for lease in leases if lease["kind"] == "firewall")
    return [lease for lease in blocks if not lease["subject"].startswith(_OTHERS)]


def _blocked_here(minion):
    return {each: left for each, left in blocked(minion).items() if not each.startswith(_OTHERS)}


class Blocks:
    def __init__(self, world):
        self._world, self._seen_broken = world, set()
        self._written = {minion.name: [] for minion in world.minions}
        #: When each minion confirmed the release of its second long block.
        self._released = {}
        for minion in world.minions:
            append(self._log(minion), "start")
            beacon = {"ssh_auth": {"file": str(self._log(minion))}}
            minion.node.configure(beacons=minion.node.settings["beacons"] | beacon)
        world.site.rule(
            f"""
            name: block
            match: sentinel/beacon/*/ssh_auth/failed
            max_age: 1d  # Longer than any step of a clock.
            do:
              it:
                local.firewall.block:
                  - tgt: "{{{{ origin }}}}"
                  - arg: ["{{{{ data.source }}}}", "{SECONDS}.{{{{ data.port }}}}"]
            """,
            "blocks.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "auth.log"

    def begin(self):
        for address in (LONG_TERM, RELEASED):
            replies = self._world.site.run("web*", "firewall.block", address, "30d")
            assert [reply["status"] for reply in replies.values()] == ["ok"] * 2

    def step(self, rng):
        minion, roll = rng.choice(self._world.minions), rng.random()
        written = self._written[minion.name]
        if roll < 0.15:
            n = len(written)
            protected = rng.choice([PROTECTED, *self._world.addresses])
            written.append(protected if roll < 0.03 else f"100.64.{n // 250}.{n % 250}")
            # The port makes each request differ, so that none is merged with another.
            append(self._log(minion), failed_login(written[-1], port=10_000 + n))
        elif roll < 0.3:
            self._seen_broken.update(self._look(minion))
        elif roll < 0.305 and minion.name not in self._released:
            with minion.using_files:
                done = minion.node.cli("lease", "release", "--local", RELEASED, status=None)
            if not done.returncode:
                self._released[minion.name] = time.time()

    def _look(self, minion):
        for address, left in _blocked_here(minion).items():
            if address in (PROTECTED, *self._world.addresses):
                yield Broken(LOCKED_OUT, f"{minion.name} blocked {address}")
            if left is None or (left > SECONDS + 1 and address not in (LONG_TERM, RELEASED)):
                yield Broken(UNDONE, f"{minion.name} blocks {address} for {left} s")

    def check(self, history):
        yield from self._seen_broken
        listed = _blocks_among(self._world.site.ask("lease.list"))
        for minion in self._world.minions:
            yield from self._check_jobs(history, minion)
            yield from self._check_what_is_left(history, minion, listed)

    def _check_jobs(self, history, minion):
        name, written = minion.name, self._written[minion.name]
        events = history.tagged(f"sentinel/beacon/{name}/ssh_auth/failed")
        numbers = [event["data"]["port"] - 10_000 for event in events]
        yield from in_order_once(f"{name}'s failures", numbers, range(len(written)))
        for event in events:
            status = "ok" if event["data"]["address"].startswith("100.") else "refused"
            yield from history.outcome(event, "block", "firewall.block", [status])
        if self._world.site.run(name, "test.ping", timeout=2)[name]["status"] != "ok":
            yield Broken(LOCKED_OUT, f"{name} does not answer")

    def _check_what_is_left(self, history, minion, listed):
        name, in_kernel = minion.name, set(_blocked_here(minion))
        own = _blocks_among(minion.node.json("lease", "list", "--local"))
        views = {
            "the kernel": in_kernel,
            "the minion": {lease["subject"] for lease in own},
            "the master": {lease["subject"] for lease in listed if lease["minion"] == name},
        }
        if name not in self._released:
            wanted = {LONG_TERM, RELEASED}
        else:
            # A restore can take back a release that the master had not heard of.
            undone = self._world.restored_between(name, self._released[name] - 1, time.time())
            wanted = {LONG_TERM} | (in_kernel & {RELEASED} if undone else set())
        for whose, subjects in views.items():
            if subjects != wanted:
                yield Broken(UNDONE, f"on {name}, {whose} has {sorted(subjects)}, not {wanted}")
        started, ended = (
            {
                lease["subject"]
                for lease in _blocks_among(event["data"] for event in history.tagged(tag))
                if lease["minion"] == name
            }
            for tag in ("sentinel/lease/*/started", "sentinel/lease/*/ended")
        )
        if unended := started - ended - wanted:
            yield Broken(UNDONE, f"{name} never reported the end of {sorted(unended)[:5]}")
        asked = {address for address in self._written[name] if address.startswith("100.")}
        if unlogged := asked - started - ended:
            yield Broken(LOST, f"{name} never reported blocking {sorted(unlogged)[:5]}")
