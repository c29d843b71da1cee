"""Evidence, from a real suspect to the master's store and out again."""

import hashlib
import json
import os
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from sentinel.core.config.loader import load_master
from sentinel.core.store.location import open_master_store

from support.waiting import until


def collect(site, *words):
    reply = site.run("web1", "forensics.collect", *words)["web1"]
    assert reply["status"] == "ok", reply
    return reply["return"]


def received(site):
    return sum(record["received"] for record in site.ask("evidence.list"))


def test_a_suspect_is_collected_stored_fetched_and_verified(site, machine, tmp_path):
    program = Path(shutil.copy("/bin/sleep", tmp_path / "miner"))
    suspect = psutil.Process(machine.start(program, "600").pid)
    until(lambda: suspect.name() == "miner")
    program.unlink()
    (loot := tmp_path / "loot").mkdir()
    (loot / "blob").write_bytes(blob := os.urandom(700_000))
    (loot / os.fsdecode(b"odd\n\xff")).symlink_to("/etc/shadow")
    os.mkfifo(loot / "pipe")
    machine.path("/var/log/auth.log").write_text("a line\n")
    site.start_master().minion()
    words = f"pid={suspect.pid}", f"started={suspect.create_time()}", f"paths=[{loot}, null]"
    result = collect(site, *words, "wait=30s")
    assert (result["suspect"], result["uploaded"]) == ("collected", True)
    assert result["missing"][f"{loot}/pipe"] == "not a regular file"
    (event,) = site.await_events(f"sentinel/evidence/{result['id']}/stored")
    assert (event["origin"], event["data"]["sha256"]) == ("web1", result["sha256"])
    assert result["id"] in site.cli("evidence", "list", "web1").stdout

    saved = Path(site.json("evidence", "get", result["id"], tmp_path)["file"])
    content = saved.read_bytes()
    assert (hashlib.sha256(content).hexdigest(), len(content)) == (result["sha256"], result["size"])
    with zipfile.ZipFile(saved) as archive:
        assert archive.read("suspect/executable") == Path("/bin/sleep").read_bytes()
        assert archive.read(f"files{loot}/blob") == blob
        assert archive.read(f"files{loot}/odd%n%xff") == b""
        assert f"{program} (deleted)" in archive.read("processes.jsonl").decode()
        assert "4506" in archive.read("sockets.jsonl").decode()
        names = list(json.loads(archive.read("manifest.json"))["files"])
    order = ["processes.jsonl", "sockets.jsonl", "open_files.jsonl", "suspect/executable"]
    order += ["logins.jsonl", "files/proc/version", "files/etc/passwd", "files/var/log/auth.log"]
    assert [name for name in names if name in order] == order

    assert site.json("evidence", "verify", result["id"])["ok"]
    saved.write_bytes(content[:10] + bytes([content[10] ^ 1]) + content[11:])
    assert "changed" in site.cli("evidence", "verify", saved, status=1).stdout
    site.master.stop()
    store = open_master_store(load_master(site.master.folder))
    with closing(store), store.transaction() as tx:
        changed = b"!" + content[1 : 256 << 10]
        tx.execute("UPDATE evidence_pieces SET content = ? WHERE position = 0", changed)
    assert not site.json("evidence", "verify", result["id"], status=1)["ok"]


@pytest.mark.backend("sqlite")
def test_a_suspect_that_has_gone_and_a_quota_that_is_used_up(site, machine):
    minion = site.start_master(evidence_quota="64KiB").minion()
    (gone := machine.start("true")).wait()
    first = collect(site, f"pid={gone.pid}", "started=null", "max_size=64KiB", "wait=30s")
    assert (first["suspect"], first["uploaded"]) == ("exited", True)
    second = collect(site, f"pid={minion.process.pid}", "started=1000", "max_size=64KiB")
    assert (second["suspect"], second["uploaded"]) == ("exited", False)
    (refusal,) = site.await_events("sentinel/minion/web1/evidence/refused")
    assert "evidence_quota" in refusal["data"]["reason"]
    site.cli("evidence", "verify", second["id"], status=3)

    def refusals():
        return [each for each in site.ask("status")[0]["problems"] if each["source"] == "evidence"]

    assert "evidence_quota" in until(refusals)[0]["reason"]
    site.master.stop()
    site.start_master(evidence_quota="1MiB").await_events("sentinel/evidence/*/stored", 2)
    until(lambda: not refusals())
    minion.stop()
    site.master.stop()
    site.start_master(keep_evidence=0.1)
    until(lambda: site.ask("evidence.list") == [])


@pytest.mark.backend("sqlite")
def test_an_upload_goes_on_across_crashes_and_a_migration(site, machine, tmp_path, postgres):
    minion = site.start_master().minion()
    site.master.kill()
    (big := tmp_path / "big").write_bytes(os.urandom(2 << 20))
    result = minion.json("call", "--local", "forensics.collect", f"paths={big}")["local"]
    assert not result["uploaded"]
    machine.sh(
        "ip link set lo mtu 1500; tc qdisc add dev lo root tbf rate 8mbit burst 32k limit 1m"
    )
    site.start_master()
    until(lambda: received(site))
    minion.kill()
    before = received(site)
    minion.start()
    until(lambda: received(site) > before)
    minion.pause()
    before = received(site)
    assert before < result["size"]
    assert "have arrived" in site.cli("evidence", "get", result["id"], tmp_path, status=3).stderr
    site.master.kill()
    machine.sh("tc qdisc delete dev lo root")
    site.cli("store", "migrate", "--to", postgres.url(postgres.create()))
    assert site.start_master() and received(site) >= before
    minion.resume()
    site.await_events("sentinel/evidence/*/stored")
    assert site.json("evidence", "verify", result["id"])["sha256"] == result["sha256"]


@pytest.mark.backend("sqlite")
def test_a_restored_master_gets_evidence_again_though_the_minions_disk_filled_up(site, machine):
    (disk := site.root / "disk").mkdir()
    machine.run("mount", "-t", "tmpfs", "-o", "size=48m", "none", disk)
    site.start_master().minion(root_dir=str(disk))
    site.master.stop()
    shutil.copytree(site.master.state, copy := site.root / "copy")
    site.start_master().await_minion("web1")
    result = collect(site, "wait=30s")
    machine.run("fallocate", "--length", "24MiB", disk / "filler")
    assert "no room" in site.run("web1", "forensics.collect")["web1"]["return"]
    site.master.kill()
    shutil.rmtree(site.master.state)
    copy.rename(site.master.state)
    site.start_master().await_events(f"sentinel/evidence/{result['id']}/stored")
    assert site.json("evidence", "verify", result["id"])["ok"]
