"""A link that is swapped after a path has been checked leads to no restricted file."""

import os

import pytest

from sentinel.core.config.loader import paths_of
from sentinel.host.containment import quarantine
from sentinel.host.evidence import sources
from sentinel.host.running_jobs import RunningJob
from sentinel.host.yara import scanner
from sentinel.host.yara.scans import Request, RuleFile
from sentinel.minion.path_restrictions import PathRestrictions, RestrictedHost
from sentinel.model.errors import Refused
from sentinel.model.jobs import Job
from sentinel.plugin.host import Ownership

from support.site import write


def refuse(what):
    raise Refused(what)


def restricted(folder):
    paths = paths_of(folder / "etc", "minion", "")
    restrictions = PathRestrictions(paths, [str(folder / "secret")], refuse)
    return RestrictedHost(RunningJob(Job("0", "local", "test.ping", [], {})), restrictions)


USES = {
    "read": lambda host, path: host.read(path),
    "write": lambda host, path: host.write(path, [b"new"]),
    "overwrite": lambda host, path: host.overwrite(path, b"new"),
    "append": lambda host, path: host.append_lines(path, b"new"),
    "touch": lambda host, path: host.touch(path, 1, 1),
    "ownership": lambda host, path: host.set_ownership(path, Ownership(mode=0o777)),
    "folder": lambda host, path: host.make_directory(f"{path}.d"),
    "link": lambda host, path: host.link(path, "/dev/null"),
    "rename": lambda host, path: host.rename(path, f"{path}.old"),
    "remove": lambda host, path: host.remove(path),
}


@pytest.mark.parametrize("use", USES)
def test_a_swap_after_any_check_leads_to_no_secret(tmp_path, use):
    for turn, swapped in ((n, each) for n in (1, 2, 3) for each in ("open", "open/file")):
        top = tmp_path / f"{turn}{len(swapped)}"
        secret, path = write(top / "secret/file", "secret"), write(top / "open/file", "plain")
        before, host = (secret.stat(), ["file"]), restricted(top)
        swap_after_check(host._restrictions, turn, top, swapped)
        try:
            assert USES[use](host, str(path)) != b"secret"
        except (Refused, OSError):
            assert (top / "aside").exists()
        assert (secret.stat(), os.listdir(secret.parent)) == before
        assert secret.read_text() == "secret"


def swap_after_check(restrictions, turn, top, swapped):
    done = []

    def wrapped(check):
        def run(path, **options):
            check(path, **options)
            done.append(path)
            if len(done) == turn:
                (top / swapped).rename(top / "aside")
                (top / swapped).symlink_to(top / swapped.replace("open", "secret"))

        return run

    for name in ("check_read", "check_change"):
        setattr(restrictions, name, wrapped(getattr(restrictions, name)))


def test_errors_and_drafts_have_their_own_paths(tmp_path):
    host, drafts = restricted(tmp_path), []
    host.write(str(tmp_path / "file"), [b"new"], check=drafts.append)
    assert drafts[0].startswith(f"{tmp_path}/.sentinel-")
    with pytest.raises(FileNotFoundError) as caught:
        host.remove(str(tmp_path / "gone"))
    assert caught.value.filename == str(tmp_path / "gone")


def test_evidence_and_a_scan_check_what_they_have_opened(tmp_path):
    (link := tmp_path / "link").symlink_to(write(tmp_path / "secret/file", "secret"))
    with pytest.raises(Refused):
        list(sources.asked_for(str(link), restricted(tmp_path).check_opened))
    rules = str(write(tmp_path / "all.yar", "rule all_files {condition: true}"))
    request = Request([RuleFile(rules, rules)], 100, 10, [str(link)], checked=[rules, str(link)])
    report = scanner.scan(request)
    assert not report.rules and "replaced during the scan" in report.unscanned[str(link)]


def test_quarantine_checks_what_it_has_opened(tmp_path):
    (link := tmp_path / "link").symlink_to(write(tmp_path / "secret/file", "secret").parent)
    with pytest.raises(Refused):
        quarantine.subject_of(str(link / "file"), restricted(tmp_path).check_opened)
