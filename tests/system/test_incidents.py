"""The shipped responses, from a real incident to its end."""

import random
import zipfile

import pytest
import yaml

from support.process_events import AS_NOBODY, build_helper
from support.site import append, json_lines, write
from support.waiting import until

CRITICAL, RIGHT = "/etc/cron.d/critical", "as it should be\n"


def with_shipped_content(site, minion, *enforced):
    site.cli("init")
    minion.cli("init")
    for path in (site.master.folder / "reactor.d").iterdir():
        rules = [
            rule | {"mode": "enforce"} if rule["name"] in enforced else rule
            for rule in yaml.safe_load_all(path.read_text())
        ]
        path.write_text(yaml.safe_dump_all(rules))


@pytest.mark.backend("sqlite")
@pytest.mark.slow
def test_a_process_that_gains_root_costs_its_host_the_way_out_for_a_time(
    site, new_machine, cleanup
):
    host, neighbour = new_machine(own_pids=True).throwaway_root(), new_machine()
    site.machine.wire(host, ["10.0.1.1/24"], ["10.0.1.2/24"])
    host.wire(neighbour, ["10.0.2.1/24"], ["10.0.2.2/24"])
    cleanup.enter_context(neighbour.listen(80))
    host.sh("echo 'nobody ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/test")
    minion = site.new_minion("web1", host, master="10.0.1.1")
    with_shipped_content(site, minion, "privilege-escalation")
    playbook = site.master.folder / "playbooks/contain-host.yaml"
    playbook.write_text(playbook.read_text().replace("default: 15m", "default: 15s"))
    helper = build_helper(host)
    site.start_master(interface="0.0.0.0")
    minion.start()
    site.accept("web1")

    assert host.run(*AS_NOBODY, "sudo", "-n", "id", "-u").stdout == "0\n"
    assert host.reaches("10.0.2.2", 80)
    suspect = host.start(*AS_NOBODY, helper, "stay")
    assert site.await_returns("playbook.run")[0]["status"] == "ok"
    assert [each["data"]["pid"] for each in site.events("*/privilege/escalated")] == [
        host.pid_of(suspect)
    ]
    assert not host.reaches("10.0.2.2", 80)
    assert site.json("exec", "web1", "test.ping") == {"web1": True}
    minion.kill()
    assert not host.reaches("10.0.2.2", 80)
    minion.start()
    site.await_minion("web1")
    assert not host.reaches("10.0.2.2", 80)

    (evidence,) = until(lambda: site.json("evidence", "list"))
    site.cli("evidence", "verify", evidence["id"])
    site.cli("evidence", "get", evidence["id"], saved := site.root / "evidence.zip")
    with zipfile.ZipFile(saved) as archive:
        kept = list(map(archive.read, archive.namelist()))
    assert host.path(helper).read_bytes() in kept
    (ticket,) = (each["data"] for each in site.events("sentinel/ticket/*/opened"))
    assert evidence["id"] in ticket["body"] and "sentinel lease release" in ticket["body"]
    assert site.await_events("sentinel/lease/*/ended")[0]["data"]["ended"] == "expired"
    assert host.reaches("10.0.2.2", 80)


@pytest.mark.own_pids
def test_drills_prove_each_chain_and_leave_nothing(site, machine, tmp_path):
    machine.throwaway_root()
    append(log := tmp_path / "auth.log", "start")
    minion = site.new_minion("web1", beacons={"ssh_auth": {"file": str(log)}})
    with_shipped_content(site, minion)
    site.rule(
        "name: rash\nmatch: ['sentinel/beacon/*/ssh_auth/*', '*/escalated', '*/integrity//*']\n"
        "do: {it: caller.test.ping}"
    )
    site.start_master()
    minion.start()
    site.accept("web1")
    before = machine.written()
    for kind, action in (
        ("ssh", "firewall.block"),
        ("privilege", "contain.isolate"),
        ("file", "state.apply"),
        ("privilege", "forensics.collect"),
    ):
        steps = json_lines(site.cli("drill", kind, "--out=json").stdout)
        assert [each["step"] for each in steps[:3]] == ["staged", "seen", "rule"], steps
        assert action in [each["detail"] for each in steps]
        assert (site.ask("lease.list"), machine.ruleset()) == ([], "")
    assert machine.written() == before
    assert site.events("sentinel/rule/rash/*") == []

    write(site.master.folder / "pillar/critical_files.sls", "")
    assert "was not repaired" in site.cli("drill", "file", status=1).stdout
    assert machine.written() == before


def test_a_refused_account_is_locked_and_a_spike_is_looked_into(site, machine, tmp_path):
    machine.throwaway_root().sh("useradd -u 59123 mallory")
    append(log := tmp_path / "auth.log", "start")
    spike = {"threshold": 0.1, "duration": 0.1, "interval": 0.1}
    minion = site.new_minion("web1", beacons={"sudo": {"file": str(log)}, "memory": spike})
    with_shipped_content(site, minion, "compromised-account", "resource-spike")
    site.start_master()
    minion.start()
    site.accept("web1")
    refusal = "mallory : user NOT in sudoers ; TTY=pts/0 ; PWD=/ ; USER=root ; COMMAND=/bin/sh"
    append(log, *[f"host sudo[7]: {refusal}"] * 5)
    assert [each["status"] for each in site.await_returns("playbook.run", 2)] == ["ok", "ok"]
    assert [(each["kind"], each["subject"]) for each in site.ask("lease.list")] == [
        ("user", "mallory")
    ]
    tickets = {each["data"]["title"]: each["data"] for each in site.events("*/ticket/*/opened")}
    assert tickets["A memory spike on web1"]["details"]["top"]
    assert (
        "Locked on: web1" in tickets["The account mallory on web1: sudo refused it 5 times"]["body"]
    )


@pytest.mark.backend("sqlite")
def test_a_file_ends_right_after_twenty_edits_and_then_all_is_quiet(site, machine):
    machine.throwaway_root()
    file, chance = machine.path(CRITICAL), random.Random(5)
    write(file, RIGHT).chmod(0o640)
    minion = site.new_minion("web1")
    with_shipped_content(site, minion, "file-tampering")
    entry = {CRITICAL: {"contents": RIGHT, "mode": "0640"}}
    write(site.master.folder / "pillar/critical_files.sls", yaml.dump({"critical_files": entry}))
    site.start_master()
    minion.start()
    site.accept("web1")

    def is_right():
        try:
            return not file.is_symlink() and (file.read_text(), file.stat().st_mode) == (
                RIGHT,
                0o100640,
            )
        except FileNotFoundError:
            return False

    def by_rename():
        write(draft := machine.path("/etc/draft"), "renamed\n")
        draft.rename(file)

    def by_link():
        (link := machine.path("/etc/draft")).symlink_to("/etc/hostname")
        link.rename(file)

    def is_quiet():
        """An event that follows all others through the beacon shows that none is on its way."""
        mark = machine.path("/etc/cron.d/mark")
        mark.write_text(str(count := len(site.events("*/integrity//etc/cron.d/mark"))))
        site.await_events("*/integrity//etc/cron.d/mark", count + 1)
        events = site.events("sentinel/beacon/*/integrity/*")
        site.await_returns("playbook.run", len(events))
        return [event for event in events if event["data"]["path"] == CRITICAL]

    edits = [
        lambda: write(file, "in place\n"),
        by_rename,
        lambda: file.chmod(0o666),
        file.unlink,
        by_link,
    ]
    hostname = machine.sh("stat -c %a /etc/hostname; cat /etc/hostname")
    for number, edit in enumerate(chance.sample(edits * 4, 20)):
        started = len(site.events("sentinel/playbook/*/started"))
        if file.is_symlink() or not file.exists():
            until(is_right)
        edit()
        if number % 3 == 0:
            until(is_right)
        elif number % 3 == 1:
            # The next edit comes while this one is being repaired.
            until(
                lambda n=started: is_right() or len(site.events("sentinel/playbook/*/started")) > n,
                step=0.001,
            )
    until(is_right)
    before = until(lambda: (seen := is_quiet()) == is_quiet() and seen)
    assert (is_quiet(), is_right()) == (before, True)
    assert len(before) <= 2 * 20
    assert {each["status"] for each in site.returns("playbook.run")} == {"ok"}
    assert machine.sh("stat -c %a /etc/hostname; cat /etc/hostname") == hostname


@pytest.mark.backend("sqlite")
def test_shipped_content_observes_and_overwrites_nothing(site, machine):
    machine.throwaway_root()
    own = write(site.master.folder / "pillar/top.sls", "base: {'*': [critical_files]}  # mine")
    minion = site.new_minion("web1")
    with_shipped_content(site, minion)
    assert own.read_text().endswith("# mine")
    assert {rule["mode"] for rule in site.json("rule", "list")} == {"observe"}
    site.cli("check")
    site.start_master()
    minion.start()
    site.accept("web1")
    report = site.json("exec", "web1", "state.apply", "sentinel.restore", "test=True")["web1"]
    assert [each["name"] for each in report.values()] == ["/etc/sentinel-drill.conf"]
