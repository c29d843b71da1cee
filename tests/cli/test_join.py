"""`join-command`, and what the master serves for it. tests/install runs it with a real package."""

import hashlib
import re
import socket

import pytest

from sentinel.master.downloads import MAX_CLIENTS_OF_AN_ADDRESS

from support.site import sentinel, write
from support.waiting import until

MASTER = "192.0.2.1"


@pytest.fixture
def dist(site, machine, tmp_path):
    machine.sh(f"ip address add {MASTER}/32 dev lo")
    write(tmp_path / "dist/sentinel-reactor_1-1_amd64.deb", "a package")
    site.start_master(interface=MASTER)
    return tmp_path / "dist"


def get(path):
    """The response, or None while the port is closed."""
    try:
        with socket.create_connection((MASTER, 4507), 10) as connection:
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            return connection.makefile("rb").read()
    except ConnectionError:
        return None


def test_files_are_served_only_while_hosts_may_join(site, dist):
    assert get("/") is None
    joining = site.json("join-command", "--packages", dist, "--hosts", "2")
    digest, package = re.match(r"h=(\w+)", joining["command"])[1], hashlib.sha256(b"a package")
    # A later command, for other packages, leaves this one's files alone.
    write(dist / "sentinel-reactor_2-1_amd64.deb", "another package")
    site.cli("key", "withdraw", site.json("join-command", "--packages", dist)["invitation"])
    token = re.search(r"enrol_\w+", joining["command"])[0]
    script = until(lambda: get(f"/{digest}.sh")).partition(b"\r\n\r\n")[2]
    assert hashlib.sha256(script).hexdigest() == digest
    assert package.hexdigest().encode() in script
    assert token.encode() not in script
    assert get(f"/{package.hexdigest()}.deb").endswith(b"\r\n\r\na package")
    for path in ("/", "/../master/store.db", "//etc/passwd", "/sentinel.rpm", "/" + "x" * 9000):
        assert (get(path) or b"HTTP/1.0 404").startswith(b"HTTP/1.0 404"), path

    def enrol(name, status):
        node = site.new_minion(name, master=MASTER, enrol_token=token)
        return node.cli("key", "enrol", "--timeout", "0.5s", status=status)

    enrol("web1", 0)
    assert site.json("key", "invitations")[0]["uses"] == 1
    enrol("web1", 0)
    enrol("web2", 0)
    assert "enrol_token is wrong, spent" in enrol("web3", 3).stderr
    until(lambda: get("/") is None)


@pytest.mark.backend("sqlite")
def test_one_address_cannot_take_all_the_connections(site, machine, dist, cleanup):
    invitation = site.json("join-command", "--packages", dist)["invitation"]
    until(lambda: get("/"))
    for _ in range(MAX_CLIENTS_OF_AN_ADDRESS + 1):
        last = cleanup.enter_context(machine.connect(MASTER, 4507, "127.0.0.2"))
    assert last.recv(1) == b""
    assert get("/").startswith(b"HTTP/1.0 404")
    site.cli("key", "withdraw", invitation)
    until(lambda: get("/") is None)


@pytest.mark.parametrize(
    ("settings", "words", "complaint"),
    [
        ("", [], "other hosts cannot reach this master"),
        ("interface: 0.0.0.0", [], "choose one with --address"),
        ("interface: 0.0.0.0", ["--address", "a'; reboot"], "not a DNS name"),
        (f"interface: {MASTER}", ["--packages", "/nowhere"], "has no package"),
        (f"interface: {MASTER}", ["--hosts", "0"], "for 1 to 100,000 hosts"),
    ],
)
def test_mistakes_make_no_token(tmp_path, settings, words, complaint):
    write(tmp_path / "master", settings)
    assert complaint in sentinel("-c", tmp_path, "join-command", *words, status=2).stderr
    assert sentinel("-c", tmp_path, "--out=json", "key", "invitations").stdout.strip() == "[]"


def test_a_minion_gets_only_its_own_files_and_can_become_a_master_later(tmp_path):
    sentinel("-c", tmp_path, "init", "--minion")
    assert {path.name for path in tmp_path.iterdir()} == {".shipped", "beacons.d", "minion"}
    sentinel("-c", tmp_path, "init")
    assert (tmp_path / "reactor.d/ssh.yaml").exists()
