"""A plug-in's containment action keeps every promise of a lease."""

import pytest

from support.releases import earlier
from support.site import write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

PLUG_IN = '''
from sentinel.model.errors import Refused
from sentinel.model.kinds import AbsolutePath, Duration
from sentinel.plugin.containment import ContainmentAction
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.host import Ownership


class Seal(ContainmentAction):
    kind = "seal"
    always_protected = "all in /etc"

    def check_allowed(self, subject):
        if self.host.real_path(subject).startswith("/etc/"):
            raise Refused(f"{subject} is protected")

    def read_original(self, subject):
        if not (found := self.host.stat(subject, follow=False)) or found.kind != "file":
            raise Refused(f"{subject} is not a regular file")
        return {"mode": found.mode}

    def apply(self, subject, original):
        self.host.set_ownership(subject, Ownership(mode=0))

    def find_drift(self, subject, original):
        found = self.host.stat(subject)
        return f"{subject} can be opened" if found and found.mode else None

    def undo(self, subject, original):
        if self.host.exists(subject):
            self.host.set_ownership(subject, Ownership(mode=original["mode"]))


@function("contains", action=Seal, idempotent=True, example="seal.file /tmp/miner duration=1h")
def file(ctx: Context, path: AbsolutePath, duration: Duration = 600) -> dict:
    """Take all permissions from a file for a time, and return the lease."""
    return ctx.contain(Seal, path, duration)
'''
PATH = "plugins/modules/seal.py"


@pytest.fixture
def minion(site):
    minion = site.new_minion("web1")
    for node in (site.master, minion):
        write(node.folder / PATH, PLUG_IN)
    return minion


@pytest.fixture
def file(tmp_path):
    (path := write(tmp_path / "suspect", "text")).chmod(0o640)
    return path


def mode(path):
    return path.stat().st_mode & 0o777


def seal(minion, path, duration, **options):
    return minion.cli("call", "--local", "seal.file", path, f"duration={duration}", **options)


def test_it_is_listed_extended_repaired_released_and_ends_with_no_master(site, minion, file):
    site.start_master()
    minion.start()
    site.accept("web1")

    def run(*words):
        return site.run("web1", *map(str, words))["web1"]

    lease = run("seal.file", file, "1h")["return"]
    assert (lease["kind"], lease["subject"], mode(file)) == ("seal", str(file), 0)
    until(lambda: [each["id"] for each in site.ask("lease.list")] == [lease["id"]])
    assert run("lease.extend", file, "1h")["return"][0]["expires"] > lease["expires"]
    file.chmod(0o666)
    site.await_events("sentinel/minion/web1/seal/restored")
    assert mode(file) == 0
    assert run("lease.release", lease["id"])["return"][0]["ended"] == "released"
    assert mode(file) == 0o640
    assert run("seal.file", "/etc/no-such-file")["status"] == "refused"
    assert "all in /etc" in [each["subject"] for each in run("lease.exemptions")["return"]]

    run("seal.file", file, "3s")
    site.master.kill()
    minion.kill()
    assert mode(file) == 0
    minion.start()
    until(lambda: mode(file) == 0o640)


def test_reap_ends_it_with_no_daemon_beside_a_broken_plug_in(minion, file):
    write(minion.folder / "plugins/modules/broken.py", "import no_such_library")
    seal(minion, file, "1s")
    assert mode(file) == 0
    until(lambda: "overdue" in minion.cli("lease", "list", "--local").stdout)
    assert "is expired" in minion.cli("lease", "reap", "--local").stdout
    assert mode(file) == 0o640
    assert minion.json("lease", "list", "--local") == []


def test_a_removed_plug_in_is_a_problem_until_it_is_put_back(site, minion, file):
    seal(minion, file, "1s")
    (minion.folder / PATH).unlink()
    assert "put its plug-in back" in minion.cli("lease", "reap", status=1).stderr
    site.start_master()
    minion.start()
    site.accept("web1")
    until(lambda: "leases of the kind seal" in site.cli("status", status=None).stdout, 60, 0.5)
    assert mode(file) == 0
    assert site.run("web1", "firewall.block", "203.0.113.9")["web1"]["status"] == "ok"
    write(minion.folder / PATH, PLUG_IN)
    minion.stop()
    minion.start()
    site.await_events("sentinel/lease/*/ended")
    assert mode(file) == 0o640


@pytest.mark.parametrize("kind", ["file", "firewall"])
def test_a_kind_that_is_taken_is_refused(minion, file, kind):
    write(minion.folder / PATH, PLUG_IN.replace('kind = "seal"', f'kind = "{kind}"'))
    done = seal(minion, file, "1h", status=2)
    assert "belongs to another action" in done.stdout + done.stderr
    assert mode(file) == 0o640


def test_a_subject_that_could_not_be_stored_is_refused(minion, tmp_path):
    done = seal(minion, write(tmp_path / "a\tb", ""), "1h", status=2)
    assert "control character" in done.stdout + done.stderr
    assert minion.json("lease", "list", "--local") == []


def test_a_lease_of_the_earlier_release_still_ends(minion, file, tmp_path):
    words = ("call", "--local", "contain.quarantine_file", file, "duration=1s")
    earlier(tmp_path / "earlier").cli(minion, *words)
    assert not file.exists()
    until(lambda: "is expired" in minion.cli("lease", "reap").stdout)
    assert file.read_text() == "text"
