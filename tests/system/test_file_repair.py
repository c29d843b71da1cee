"""A watched file and a rule that restores it, through real daemons."""

import random

import pytest

from support.site import write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

CHANGES, OWN = "sentinel/beacon/web1/integrity/*", "sentinel/minion/web1/integrity/own"


@pytest.fixture
def conf(tmp_path):
    (path := write(tmp_path / "etc/conf", "good\n")).chmod(0o640)
    return path


@pytest.fixture
def minion(site, conf):
    write(
        site.master.folder / "states/conf.sls",
        f"{conf}: {{file.managed: [contents: good, mode: '0640']}}",
    )
    site.rule(
        f"""
        name: restore
        match: salt/beacon/*/integrity/{conf}
        do: {{it: {{local.state.apply: [tgt: "{{{{ origin }}}}", args: {{mods: conf}}]}}}}
        """
    )
    return site.start_master().minion(beacons={"integrity": {"paths": [str(conf.parent)]}})


def is_right(conf):
    try:
        return conf.read_text() == "good\n" and conf.stat().st_mode & 0o7777 == 0o640
    except FileNotFoundError:
        return False


def await_quiet(site, conf, name):
    """Every change so far has had its repair, and those have raised nothing more."""
    for n in range(10):
        (fence := conf.with_name(f"{name}{n}")).mkdir()
        site.await_events(f"*/integrity/{fence}")
        changes = site.events(f"*/integrity/{conf}")
        site.await_returns("state.apply", len(changes))
        fence.rmdir()
        site.await_events(f"*/integrity/{fence}", 2)
        if site.events(f"*/integrity/{conf}") == changes:
            return changes
    pytest.fail("the repairs never end")


def test_a_repair_carries_its_cause_and_does_not_loop(site, minion, conf):
    """Pitfall 9."""
    conf.write_text("bad\n")
    (own,) = site.await_events(OWN)
    (change,) = await_quiet(site, conf, "fence")
    (job,) = site.returns("state.apply")
    assert (own["cause"], own["depth"], change["cause"]) == (change["id"], 1, None)
    assert (own["data"]["jid"], own["data"]["rule"]) == (job["jid"], "restore")
    assert own["data"]["after"] == change["data"]["before"]

    minion.kill()
    conf.unlink()
    minion.start()
    until(lambda: is_right(conf))
    changes = await_quiet(site, conf, "later")
    assert [event["data"]["change"] for event in changes] == ["modified", "deleted"]


def test_edits_in_a_row_leave_the_file_right_and_all_quiet(site, minion, conf, tmp_path):
    edits = [
        lambda: conf.write_text("bad\n"),
        lambda: write(tmp_path / "draft", "bad\n").replace(conf),
        lambda: conf.exists() and conf.chmod(0o666),
        lambda: conf.unlink(missing_ok=True),
    ]
    moments = [
        lambda: True,
        lambda: is_right(conf),
        lambda: is_right(conf) or any(conf.parent.glob(".sentinel-*")),
    ]
    chance = random.Random(5)
    for batch in range(3):
        for _ in range(20):
            until(chance.choice(moments), step=0.0002)
            chance.choice(edits)()
        until(lambda: is_right(conf))
        await_quiet(site, conf, f"fence{batch}-")
        assert is_right(conf)
    assert {
        event["data"]["path"] for event in site.events(CHANGES) if "fence" not in event["tag"]
    } == {str(conf)}
    (alert,) = site.events("sentinel/minion/web1/integrity/contested")
    assert alert["data"]["path"] == str(conf)


def test_a_mount_over_a_watched_folder_is_reported_and_watched(site, minion, conf):
    site.machine.run("mount", "-t", "tmpfs", "none", str(conf.parent))
    (failed,) = site.await_events("*/beacon/integrity/failed")
    assert f"the watch on {conf.parent} was lost" in failed["data"]["reason"]
    site.await_events("*/beacon/integrity/recovered")
    covering = site.machine.path(conf)
    until(lambda: is_right(covering))
    covering.write_text("bad\n")
    until(lambda: is_right(covering))
    conf.write_text("bad underneath\n")
    site.machine.run("umount", "--lazy", str(conf.parent))
    until(lambda: is_right(conf))


def test_a_first_repair_needs_no_room_on_the_minions_disk(site, conf):
    write(
        site.master.folder / "states/conf.sls", f"{conf}: {{file.managed: [source: salt://conf]}}"
    )
    write(site.master.folder / "states/conf", "better\n")
    minion = site.start_master().new_minion("web1", beacons={})
    cache = minion.state / "cache"
    site.machine.sh(
        f"mkdir -p -m 700 {minion.state} {cache}; mount -t tmpfs -o size=4k,mode=700 none {cache}"
    )
    site.machine.sh(f"head -c 4096 /dev/zero > {cache}/filler")
    minion.start()
    site.accept("web1")
    assert site.run("web1", "state.apply", "conf")["web1"]["status"] == "ok"
    assert conf.read_text() == "better\n"
