import os

import pytest

from sentinel.cli.main import main
from sentinel.core.config.loader import load_master
from sentinel.core.config.startup_checks import startup_errors

from support.site import Site, sentinel, write
from support.waiting import until

#: Makes a process believe in another time.
FAST_CLOCK = "import time\n_real = time.time\ntime.time = lambda: _real() + 90\n"


def refused(folder):
    return [str(error) for error in startup_errors(load_master(folder).paths, "master")]


@pytest.mark.parametrize(
    "line",
    [
        "auto_accept: true",
        "\ufeffAuto_Accept: Yes\r",
        "open_mode: True",
        "autosign_file: /etc/autosign.conf",
        "autosign_grains_dir: /etc/grains",
        "permissive_pki_access: true",
    ],
)
def test_an_unsafe_setting_is_refused_unless_it_is_switched_off(tmp_path, line):
    write(tmp_path / "master", f"{line}\n")
    key = line.partition(":")[0].strip("\ufeff").lower()
    (error,) = refused(tmp_path)
    assert error.startswith(f"{tmp_path}/master:1: {key} is refused") and "hint: " in error
    write(tmp_path / "master.d/later.conf", f"{key}: false")
    assert refused(tmp_path) == []


@pytest.mark.no_fork
def test_no_daemon_starts_on_an_unsafe_set_up(machine, tmp_path):
    def start(command):
        return sentinel("-c", tmp_path, command, machine=machine, status=2).stderr

    assert main(["-c", str(tmp_path), "init"]) == 0
    keys = load_master(tmp_path).paths.keys
    (keys / "identity.key").chmod(0o640)
    os.chown(keys / "transport.key", 12345, -1)
    keys.chmod(0o770)
    write(tmp_path / "master.d/a.conf", "auto_accept: true").chmod(0o666)
    write(tmp_path / "master.d/b.yaml", "protected: [192.0.2.1]")
    write(tmp_path / ".restoring", "")
    said = start("master")
    for part in (
        f"chmod 600 {keys}/identity.key",
        f"chmod go-w {keys}",
        "transport.key: belongs to another user",
        "a.conf:1: auto_accept is refused",
        "a.conf: any user can change it",
        "b.yaml: would not be read",
        "a restore has not finished",
    ):
        assert part in said
    assert start("up") == said
    write(tmp_path / "minion.d/a.conf", "open_mode: true")
    assert "a.conf:1: open_mode is refused" in start("minion")
    write(tmp_path / "minion.d/a.conf", "- a list")
    assert "minion.d/a.conf" in start("minion")
    assert not (tmp_path / "data/var").exists()


def examine(node, status, **options):
    """What is amiss, by check. Whether this machine's clock is kept in step is not the point."""
    found = node.json("doctor", status=status, **options)
    assert all(bool(each["fix"]) == (each["status"] != "ok") for each in found)
    amiss = {}
    for each in found:
        if each["status"] != "ok" and "in step" not in each["message"]:
            amiss.setdefault(each["check"], []).append(f"{each['status']} {each['message']}")
    return {check: "\n".join(lines) for check, lines in amiss.items()}


def test_doctor_passes_a_sound_site_and_finds_each_fault(machine, tmp_path):
    site, log = Site(machine, tmp_path), write(tmp_path / "auth.log", "")
    site.master.configure(keep_events_size="64MiB")
    with machine.listen(4505):
        found = examine(site.master, 1)
    assert "not running" in found["daemon"] and "4505 on 127.0.0.1: Address" in found["sockets"]
    site.start_master()
    minion = site.minion(beacons={"ssh_auth": {"file": str(log)}})
    assert examine(site.master, 0) == examine(minion, 0) == {}

    write(tmp_path / "fast/sitecustomize.py", FAST_CLOCK)
    path = os.pathsep.join(filter(None, [str(tmp_path / "fast"), os.environ.get("PYTHONPATH")]))
    site.new_minion("fast").start(prefix=("env", f"PYTHONPATH={path}"))
    site.accept("fast")
    site.master.configure(interface="0.0.0.0", keep_events_size="900000GiB")
    site.rule("").chmod(0o666)
    site.master.state.chmod(0o755)
    (site.master.state / "store.db").chmod(0o644)
    found = examine(site.master, 1)
    assert found["clock"] in [f"fail fast is {n} s ahead of the master" for n in (88, 89, 90)]
    assert "every interface" in found["sockets"] and "but on 127.0.0.1" in found["sockets"]
    assert "any user can change it" in found["files"]
    assert "may grow" in found["disk"] and "other users" in found["store"]

    minion.configure(master_finger="ab" * 32, beacons={"ssh_auth": {"file": "/var/log/none"}})
    until(lambda: not site.ask("status")[0]["minions"]["web1"]["beacons"]["ssh_auth"], step=0.2)
    machine.replace_file("/proc/sys/fs/inotify/max_user_instances", "1")
    machine.sh("mount --bind /bin/false $(command -v nft)")
    found = examine(minion, 1)
    assert "this minion trusts ab:ab" in found["fingerprint"]
    assert "finds no /var/log/none" in found["logs"] and "ssh_auth" in found["beacons"]
    assert "of 1 instances" in found["inotify"] and "cannot block" in found["firewall"]

    site.master.stop()
    machine.sh("mkdir /run/small; mount -t tmpfs -o size=1m none /run/small")
    minion.configure(root_dir="/run/small")
    shown = minion.cli("doctor", status=1).stdout
    assert "no master answers" in shown and "only 1 MiB free" in shown and "fix: " in shown
    minion.configure(nonsense=1)
    assert list(examine(minion, 1)) == ["files"]
