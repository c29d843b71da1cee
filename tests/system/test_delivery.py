"""Nothing lost and nothing twice, through crashes, partitions, damage and restores."""

import fcntl
import random
import re
import shutil
import socket
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import psutil
import pytest

from sentinel.bus import wire
from sentinel.bus.control_socket import Ask, frame
from sentinel.core.files import socket_address

from support.peers import event
from support.site import append
from support.waiting import until

LINES = "sentinel/beacon/web1/log/line"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "app.log").touch()
    return tmp_path / "app.log"


def watching(log):
    return {"log": {"file": str(log), "tags": {"line": {"regex": r"line (?P<n>\d+)"}}}}


def count_each_line(site, ledger):
    site.rule(f"""
        name: count
        match: {LINES}
        do:
          note:
            local.cmd.run:
              - tgt: "{{{{ origin }}}}"
              - args: {{cmd: "echo {{{{ data.n }}}} >> {ledger}", shell: /bin/sh}}
        """)


def lines(numbers):
    return [f"line {n}" for n in numbers]


def numbers_seen(site, count):
    return [int(event["data"]["n"]) for event in site.await_events(LINES, count, timeout=120)]


# The fault test kills masters on PostgreSQL.
@pytest.mark.backend("sqlite")
@pytest.mark.slow
def test_5000_lines_survive_kills_with_one_event_and_one_job_each(site, log, tmp_path):
    chance, total = random.Random(5000), 5000
    count_each_line(site, ledger := tmp_path / "ledger")
    ledger.touch()
    minion = site.start_master().minion(beacons=watching(log))
    killed = threading.Event()

    def write_lines():
        # Some lines land while a daemon is down, and some just as it is killed.
        for start in range(0, total, 10):
            append(log, *lines(range(start, start + 10)))
            killed.wait(0.025)

    (writer := threading.Thread(target=write_lines)).start()
    for node in [site.master, minion] * 5:
        goal = min(len(ledger.read_text().split()) + chance.randrange(20, 300), total - 200)
        until(lambda goal=goal: len(ledger.read_text().split()) >= goal, timeout=90)
        node.kill()
        node.start()
    killed.set()
    writer.join()
    until(site.is_up)

    assert numbers_seen(site, total) == list(range(total))
    returns = site.await_returns("cmd.run", total, timeout=180)
    jobs = [e for e in site.events("sentinel/job/*/new") if e["data"]["fun"] == "cmd.run"]
    assert sorted(job["cause"] for job in jobs) == sorted(e["id"] for e in site.events(LINES))
    assert sorted(r["jid"] for r in returns) == sorted(job["data"]["jid"] for job in jobs)
    statuses = Counter(r["status"] for r in returns)
    assert set(statuses) <= {"ok", "interrupted"}
    runs = Counter(ledger.read_text().split())
    assert set(runs.values()) == {1}
    assert {r["fun_args"][0]["cmd"].split()[1] for r in returns if r["success"]} <= set(runs)
    assert statuses["interrupted"] <= 5 * 16


def test_200_minions_at_once_get_200_reactions_each_with_its_own_data(site, new_peer):
    site.rule("""
        name: echo
        match: rush
        do: {it: {local.test.echo: [{tgt: "{{ origin }}"}, {arg: ["{{ data.own }}"]}]}}
        """)
    site.start_master()
    peers = [new_peer(f"m{n}") for n in range(200)]
    assert {peer.enrol() for peer in peers} == {"unaccepted"}
    site.accept_keys("m*")
    for peer in peers:
        peer.connect()
    for peer in peers:
        peer.post(event("rush", {"own": f"from {peer.name}"}))
    for peer in peers:
        peer.expect(wire.Jobs)
        assert [job.args for job in peer.jobs] == [[f"from {peer.name}"]]
    assert len(site.events("sentinel/rule/echo/fired")) == 200


@pytest.mark.backend("sqlite")
def test_events_cross_a_silent_cut_and_a_reboot_in_order_with_their_times(
    site, machine, new_machine, log
):
    remote = new_machine()
    machine.wire(remote, ["192.0.2.1/24"], ["192.0.2.2/24"])
    site.start_master(interface="192.0.2.1")
    minion = site.minion(
        machine=remote, master="192.0.2.1", heartbeat_interval=0.3, beacons=watching(log)
    )
    machine.sh(
        "nft 'add table inet cut;"
        " add chain inet cut c { type filter hook input priority 0; policy drop; }'"
    )
    append(log, *lines(range(3)))
    until(lambda: "fell silent" in minion.log() and "fell silent" in site.master.log())
    minion.kill()
    marker = site.fire("marker")
    append(log, *lines(range(3, 5)))
    minion.start()
    machine.sh("nft delete table inet cut")
    assert numbers_seen(site, 5) == list(range(5))
    (restored,) = [event["time"] for event in site.events("marker") if event["id"] == marker]
    assert [event["time"] < restored for event in site.events(LINES)] == [True] * 3 + [False] * 2


def test_a_resent_batch_is_stored_once(site, accepted_peer):
    site.start_master()
    peer, records = accepted_peer("web1").connect(), [event("once", {"n": n}) for n in range(3)]
    peer.report(*records[:2])
    assert peer.connect().welcome.marks["events"].seq == 2
    peer.report(*records)
    assert [event["data"]["n"] for event in site.events("once")] == [0, 1, 2]


@pytest.mark.parametrize("restored", ["master", "minion"])
def test_a_daemon_put_back_to_an_earlier_copy_loses_and_repeats_nothing(
    site, log, tmp_path, restored, database, request
):
    count_each_line(site, ledger := tmp_path / "ledger")
    minion = site.start_master().minion(beacons=watching(log))
    node = site.master if restored == "master" else minion
    node.stop()
    shutil.copytree(node.state, tmp_path / "copy")
    server = database and restored == "master" and request.getfixturevalue("postgres")
    copy = server and server.create(like=database)
    node.start()
    until(site.is_up)
    append(log, *lines(range(20)))
    site.await_returns("cmd.run", 20)
    node.kill()
    shutil.rmtree(node.state)
    shutil.copytree(tmp_path / "copy", node.state)
    if server:
        server.drop(database)
        server.sql(f"ALTER DATABASE {copy} RENAME TO {database}")
    node.start()
    until(site.is_up)
    append(log, "line 20")
    assert numbers_seen(site, 21) == list(range(21))
    assert {r["status"] for r in site.await_returns("cmd.run", 21)} == {"ok"}
    assert sorted(map(int, ledger.read_text().split())) == list(range(21))


@pytest.mark.parametrize("copied", ["folder", "store alone"])
def test_a_restored_minion_reruns_nothing_and_learns_its_leases_again(site, tmp_path, copied):
    minion, ledger, gate = site.start_master().minion(), tmp_path / "ledger", tmp_path / "gate"
    site.run("web1", "firewall.block", "203.0.113.1")
    with gate.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # More than run at once, so that some are queued in the copy.
        for n in range(20):
            site.run("web1", "cmd.run", f"echo {n} >> {ledger}; flock {gate} true", wait=False)
        until(lambda: ledger.exists() and len(ledger.read_text().split()) == 16)
        site.await_minion("web1")
        (tmp_path / "copy").mkdir()
        with (
            closing(sqlite3.connect(minion.state / "store.db")) as live,
            closing(sqlite3.connect(tmp_path / "copy/store.db")) as backup,
        ):
            live.backup(backup)
    site.await_returns("cmd.run", 20)
    site.run("web1", "firewall.block", "203.0.113.2")
    site.cli("lease", "release", "203.0.113.1")
    minion.kill()
    site.machine.sh("nft flush ruleset")
    for path in minion.state.glob("st*" if copied == "folder" else "store.db*"):
        path.unlink()
    shutil.copy(tmp_path / "copy/store.db", minion.state)
    minion.start()

    site.await_events("sentinel/minion/web1/restored")
    assert site.run("web1", "cmd.run", "true")["web1"]["status"] == "ok"
    assert sorted(map(int, ledger.read_text().split())) == list(range(20))
    assert [lease["subject"] for lease in minion.json("lease", "list", "--local")] == [
        "203.0.113.2"
    ]
    assert re.findall(r"203\.0\.113\.\d", site.machine.ruleset()) == ["203.0.113.2"]


def spooled(minion):
    return minion.json("call", "--local", "beacons.status")["local"]["log"]["lines_matched"]


@pytest.mark.backend("sqlite")
def test_a_write_torn_by_a_power_cut_costs_nothing(site, log):
    minion = site.start_master().minion(beacons=watching(log))
    site.master.stop()
    for n in range(1, 6):
        append(log, *lines(range((n - 1) * 50, n * 50)))
        until(lambda n=n: spooled(minion) == n * 50)
    minion.kill()
    journal = minion.state / "store.db-wal"
    journal.write_bytes(journal.read_bytes()[:-6000] + b"\xff" * 1000)
    minion.start()
    site.start_master()
    assert numbers_seen(site, 250) == list(range(250))


@pytest.mark.parametrize("damage", ["page", "record"])
@pytest.mark.backend("sqlite")
def test_a_damaged_spool_delivers_every_whole_record_and_counts_the_rest(site, log, damage):
    minion = site.start_master().minion(beacons=watching(log))
    site.master.stop()
    append(log, *lines(range(1000)))
    until(lambda: spooled(minion) == 1000)
    minion.stop()
    with closing(sqlite3.connect(path := minion.state / "store.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    content = bytearray(path.read_bytes())
    spot = content.index(b"line 500")
    if damage == "page":
        content[spot - spot % 4096 : spot - spot % 4096 + 4096] = b"\xff" * 4096
    else:
        content[spot] = ord("L")
    path.write_bytes(content)
    append(log, "line 1000")
    minion.start()
    site.start_master()
    until(lambda: "1000" in [event["data"]["n"] for event in site.events(LINES)])
    seen = numbers_seen(site, 1)
    lost = sum(event["data"]["records"] for event in site.await_events("sentinel/minion/web1/lost"))
    assert seen == sorted(set(seen))
    assert len(seen) + lost == 1001
    assert lost == 1 if damage == "record" else 1 < lost < 40
    assert bool(site.events("sentinel/minion/web1/damaged")) == (damage == "page")


@pytest.mark.backend("sqlite")
def test_a_full_spool_leaves_lines_in_the_log_and_says_so(site, log):
    minion = site.start_master().minion(beacons=watching(log), spool_size="8KiB")
    site.master.stop()
    append(log, *lines(range(100)))
    until(lambda: spooled(minion) == 100)
    append(log, *lines(range(100, 200)))
    until(lambda: "the spool is full" in minion.log())
    assert "the spool is full" in minion.cli("call", "--local", "event.send", "x", status=1).stdout
    site.start_master()
    assert numbers_seen(site, 200) == list(range(200))
    assert (
        "spool is full"
        in site.events("sentinel/minion/web1/beacon/log/failed")[0]["data"]["reason"]
    )


@pytest.mark.no_fork
def test_a_listener_that_never_reads_costs_no_memory_and_can_resume(site):
    site.rule("{name: tail, match: last, do: {it: {caller.test.ping: []}}}")
    site.start_master()
    first = site.fire("first")
    with socket.socket(socket.AF_UNIX) as stalled:
        with socket_address(
            site.master.folder / "data/var/run/sentinel/master/operations.sock"
        ) as address:
            stalled.connect(address)
        stalled.sendall(frame(Ask("event.listen", {"since": "start"})))
        master, sizes = psutil.Process(site.master.process.pid), []
        for _ in range(150):
            site.ask("event.fire", events=[("bulk", {"filler": "x" * 10_000})] * 100)
            sizes.append(master.memory_info().rss)
        site.fire("last")
        site.await_returns("test.ping", timeout=60)
    # 120 MB went through after the warm-up.
    assert sizes[-1] - sizes[29] < 30 << 20
    resumed = site.cli("event", "listen", "--since", first, "--count", "1").stdout
    assert '"tag":"bulk"' in resumed


def test_retention_keeps_the_store_within_its_size_with_no_file_per_job(site):
    site.start_master(keep_events_size="200KiB").minion()
    first = site.ask("job.run", client="local", function="test.ping", words=[], target="web1")[0][
        "jid"
    ]
    files = set(site.master.folder.rglob("*"))
    for _ in range(100):
        site.run("web1", "test.echo", "x" * 2000)
    until(lambda: len(site.events()) < 100)
    until(lambda: site.cli("run", "jobs.list_job", first, status=None).returncode == 1)
    assert set(site.master.folder.rglob("*")) == files
