"""Containment goes ahead if the disk fills up after its lease was stored."""

from functools import partial
from types import SimpleNamespace

from sentinel.core.spool import RESERVE_BYTES, release_reserve
from sentinel.host.containment.reversible import ReversibleEnforcer
from sentinel.plugin.containment import ReversibleAction


def test_the_undo_record_takes_the_reserved_space(machine):
    machine.sh("mkdir /run/disk; mount -t tmpfs -o size=16m none /run/disk")
    disk, contained = machine.path("/run/disk"), []
    (disk / "reserve").write_bytes(bytes(RESERVE_BYTES))

    class SlowToRead(ReversibleAction):
        def read_original(self, subject):
            machine.run("sh", "-c", "cat /dev/zero > /run/disk/filler", check=False)
            return {}

        def apply(self, subject, original):
            contained.append(subject)

        def find_drift(self, subject, original):
            return None

        def undo(self, subject, original):
            contained.remove(subject)

    make_room = partial(release_reserve, disk / "reserve")
    enforcer = ReversibleEnforcer("route", SlowToRead(), disk / "undo", make_room)
    enforcer.enforce(["it"], SimpleNamespace(of=lambda subjects: {"it": 60}))
    assert contained == ["it"]
