"""The short run, and proof that the checks can fail."""

from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

import pytest

from faults import launch
from faults.history import LOST, TWICE, UNDONE
from faults.kinds import restore
from faults.trial import faults, trial
from faults.work import WORK, Blocks, Commands, Region, Tickets, WebAttacks
from faults.world import Layout
from support.fork_server import ForkServer
from support.site import fork_servers
from support.waiting import until

pytestmark = pytest.mark.usefixtures("new_machine")


@pytest.fixture(autouse=True)
def _forking(use_fork_servers, cleanup, monkeypatch):
    for role in launch.PRELOADED if fork_servers else ():
        server = cleanup.enter_context(closing(ForkServer(role, launch.__file__)))
        monkeypatch.setitem(launch.fork_servers, role, server)


# While other tests share the cores, the masters need minutes to work off the botnet.
@pytest.mark.timeout(800)
@pytest.mark.slow
def test_no_promise_is_broken_under_faults(tmp_path, backend):
    layout = Layout(backend, masters=2 if backend == "postgres" else 1)
    work = [kind for kind in WORK if not getattr(kind, "long_only", False)]
    # The load goes on until the last fault, and faults take longer while other tests run.
    verdict = trial(tmp_path, layout, 1, faults(30), work=work, pace=0.4)
    assert not verdict.broken, str(verdict)
    assert verdict.events > 1000


@pytest.mark.no_fork
@pytest.mark.slow
def test_web_attacks_are_blocked_once_and_unblocked_under_faults(tmp_path):
    verdict = trial(tmp_path, Layout("sqlite"), 3, faults(15), work=[WebAttacks])
    assert not verdict.broken, str(verdict)
    assert verdict.events > 50


def restore_after_a_delivery(world, rng):
    """Makes a minion send a line twice. On a busy machine, random faults may come too soon."""
    minion = world.minions[0]
    minion.copy()
    copied, lines = datetime.now(UTC), f"sentinel/beacon/{minion.name}/log/line"
    until(world.site.is_up)

    def has_newer_line():
        return any(datetime.fromisoformat(e["time"]) > copied for e in world.site.events(lines))

    until(has_newer_line, step=0.2)
    list(restore(world, minion, rng))


@pytest.mark.parametrize(
    ("part", "fault", "promise"),
    [
        ("acknowledgement", "kill", LOST),
        ("de-duplication", "restore", TWICE),
        ("lease recovery", "reboot", UNDONE),
    ],
)
@pytest.mark.slow
def test_the_checks_fail_when_a_part_is_taken_out(tmp_path, part, fault, promise):
    def inject(world, rng):
        injected = faults(6, fault)(world, rng)
        if fault == "restore":
            restore_after_a_delivery(world, rng)
        return injected

    options = {"work": (Commands, Blocks, Tickets), "sabotage": part, "timeout": 10}
    verdict = trial(tmp_path, Layout("sqlite"), 2, inject, **options)
    assert promise in {finding.promise for finding in verdict.broken}
    assert "--seed 2" in str(verdict)


@pytest.mark.parametrize(
    ("part", "finding"),
    [
        ("resending", f"{LOST}: the lines for from-centre"),
        ("stable jobs", f"{TWICE}: from-centre's command 0 ran"),
    ],
)
@pytest.mark.slow
def test_the_checks_fail_when_a_part_of_the_syndic_is_taken_out(tmp_path, part, finding):
    def run_faults(world, rng):
        world.site.await_returns("cmd.run")
        list(restore(world, world.store_host, rng))
        until(world.site.is_up)
        world.site.await_returns("cmd.run", 3)
        return Counter(restore=1)

    options = {"work": [Region], "sabotage": part, "timeout": 0}
    verdict = trial(tmp_path, Layout("sqlite"), 2, run_faults, **options)
    found = [each for each in map(str, verdict.broken) if each.startswith(finding)]
    assert any(part != "resending" or "first [0" in each for each in found), str(verdict)
