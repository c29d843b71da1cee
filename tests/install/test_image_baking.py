"""A Debian root is baked, unpacked by umoci, and started twice."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.debootstrap import Root, cached_root
from support.programs import require
from support.site import Site, write
from support.waiting import until

SECRET = "correct-horse-battery"
BASE = """\
/etc/apt/sources.list:
  file.absent: []
base-packages:
  pkg.installed:
    - sources: {{ pillar.debs | tojson }}
ssh:
  service.running:
    - enable: true
    - watch: [{pkg: base-packages}]
vm.swappiness:
  sysctl.present: [{value: 7}]
ann:
  user.present: []
/etc/motd:
  file.managed:
    - contents: "{{ grains.id }} {{ grains.os }} {{ grains.image }}"
/etc/sentinel/minion.d/enrolment.conf:
  file.managed:
    - makedirs: true
    - contents: |
        master: 127.0.0.1
        id: golden
        enrol_token:
          file: /root/token
/etc/sentinel/beacons.d/zz.yaml:
  file.managed:
    - makedirs: true
    - contents: "beacons: {privilege: {enabled: false}}"
used-before:
  cmd.run:
    - name: |
        set -e
        echo 0123456789abcdef0123456789abcdef > /etc/machine-id
        sentinel call --local firewall.block 203.0.113.9 duration=1h && exit 1
        mkdir -p /etc/sentinel/pki/minion; echo golden > /etc/sentinel/pki/minion/minion_id
        test -s /etc/ssh/ssh_host_ed25519_key
        if grep -qx sshd /proc/*/comm; then exit 1; fi
        setsid sleep 600 > /dev/null 2>&1 &
"""
LEAKY = """\
/srv/app.conf:
  file.managed: [{contents_pillar: password}]
/srv/site.key:
  file.managed: [{source: "salt://site.key"}]
"""


def downloaded(folder, *names):
    """With what the root lacks of their dependencies. The machines have no network."""
    (folder / "partial").mkdir(parents=True)
    status = f"-oDir::State::status={cached_root()}/var/lib/dpkg/status"
    options = [status, f"-oDir::Cache::archives={folder}", "-oDebug::NoLocking=1"]
    options += ["-oDir::Cache::pkgcache=", "--download-only", "--no-install-recommends", "--yes"]
    env = {name: value for name, value in os.environ.items() if name != "NO_PROXY"}
    subprocess.run(["apt-get", "install", *options, *names], check=True, env=env)
    return sorted(folder.glob("*.deb"))


class Oven:
    def __init__(self, site):
        self.machine, self.folder = site.machine, site.master.folder
        site.cli("init")

    def bake(self, *words, root=None):
        argv = [sys.executable, "-m", "sentinel", "image", "bake", "-c", self.folder]
        return self.machine.run(*argv, root or cached_root(), *words, check=False, timeout=300)

    def refuses(self, complaint, *words, status=1, **options):
        done = self.bake("/run/out/no.tar", *words, **options)
        assert complaint in done.stdout + done.stderr and done.returncode == status, done
        assert not os.listdir(self.machine.path("/run/out")), "no image, and no copy"
        return done


@pytest.fixture
def site(new_machine, tmp_path):
    site = Site(new_machine(), tmp_path)
    site.machine.run("mkdir", "/run/out")
    return site


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_an_image_passes_its_baseline_and_its_minions_differ(site, packages, tmp_path):
    require("umoci")
    oven, machine = Oven(site), site.machine
    debs = [packages[0], *downloaded(oven.folder / "states/debs", "auditd", "openssh-server")]
    shutil.copy(packages[0], oven.folder / "states/debs")
    sources = [{deb.name.partition("_")[0]: f"salt://debs/{deb.name}"} for deb in debs]
    write(oven.folder / "pillar/top.sls", "base: {'*': [image]}")
    strict = {
        name: {"fix": True} for name in ("sshd-passwords", "sshd-root-login", "sshd-attempts")
    }
    write(oven.folder / "pillar/image.sls", json.dumps({"debs": sources, "hardening": strict}))
    write(oven.folder / "states/base.sls", BASE)
    write(oven.folder / "states/top.sls", "base: {golden: [base]}")
    swappiness = machine.sh("cat /proc/sys/vm/swappiness")

    done = oven.bake("/run/out/base.tar", "--id=golden", "--enforce", "--oci=base:1", "--out=json")
    assert done.returncode == 0, done.stderr + done.stdout
    report = json.loads(done.stdout)
    assert set(report["controls"].values()) <= {"pass", "corrected", "skipped"}
    assert report["controls"]["sshd-x11"] == "corrected"
    assert "/etc/ssh/ssh_host_ed25519_key" in report["stripped"]
    assert machine.sh("cat /proc/sys/vm/swappiness") == swappiness and not machine.ruleset()
    assert not (cached_root() / "etc/sentinel").exists()

    machine.sh(
        "cd /run/out; mkdir oci; tar -xf base.tar -C oci; rm base.tar;"
        "umoci unpack --image oci:base:1 bundle"
    )
    image = machine.path(unpacked := "/run/out/bundle/rootfs")
    assert (image / "etc/motd").read_text() == "golden Debian True\n"
    assert "vm.swappiness = 7" in (image / "etc/sysctl.conf").read_text()
    assert (image / "home/ann").stat().st_uid == 1000
    assert (image / "etc/machine-id").read_text() == ""
    assert (image / "etc/sentinel/minion.d/enrolment.conf").read_text() == "master: 127.0.0.1\n"
    for gone in ("etc/sentinel/pki", "var/lib/sentinel", "usr/sbin/policy-rc.d", "etc/hostname"):
        assert not (image / gone).exists()
    folders = [f"{unpacked}/{each}" for each in ("etc", "var", "root", "home")]
    assert machine.run("grep", "-rl", "PRIVATE KEY-", *folders, check=False).returncode == 1

    # By the image's own Sentinel, and the shipped controls.
    shutil.copytree(
        oven.folder / "states/hardening",
        (own := Root(machine, "own", unpacked)).path("/srv/hardening"),
    )
    own.run("sentinel", "call", "--file-root=/srv", "compliance.check", "root=/")

    site.master.start()
    until(site.is_up)
    for name in ("web1", "web2"):
        start = Root(machine, name, unpacked).command("sentinel", "minion")
        machine.start("unshare", "--uts", "sh", "-ec", f'hostname {name}; exec "$@"', "sh", *start)
    keys = until(lambda: len(found := site.ask("key.list")[0]["keys"]) == 2 and found)
    assert {key["minion"] for key in keys} == {"web1", "web2"}
    assert len({key["fingerprint"] for key in keys}) == 2


def test_no_image_is_written_from_a_bad_bake(site, tmp_path):
    oven = Oven(site)
    states, pillar = oven.folder / "states", oven.folder / "pillar"
    oven.refuses("has no etc/passwd", status=2, root=tmp_path)
    oven.refuses("is inside the root", status=2, root="/")
    write(states / "live.sls", "203.0.113.9: {firewall.blocked: [{duration: 1h}]}")
    oven.refuses("needs a running system", "live")

    keys = oven.folder / "gpgkeys"
    keys.mkdir(mode=0o700)
    gpg = ["gpg", "--homedir", keys, "--batch"]
    # Without this folder gpg puts its sockets beside the keys, where their paths can be too long.
    site.machine.sh("mkdir -p /run/user/0")
    site.machine.run(*gpg, "--passphrase=", "--quick-generate-key", "pillar", "future-default")
    sealed = site.machine.run(*gpg, "--armor", "--encrypt", "-r", "pillar", input=SECRET).stdout
    write(pillar / "top.sls", "base: {'*': [image]}")
    write(pillar / "image.sls", f"#!yaml|gpg\npassword: {json.dumps(sealed)}")
    key = site.machine.sh("openssl genpkey -algorithm ed25519")
    write(states / "site.key", key)
    write(states / "leaky.sls", LEAKY)
    oven.refuses("fails its baseline:\n  accounts-", "leaky")
    passing = ("leaky", "--enforce", "--waive", "auditd-service")
    done = oven.refuses("/srv/app.conf holds a secret", *passing)
    assert "/srv/site.key holds a private key" in done.stderr
    assert SECRET not in done.stdout + done.stderr

    done = oven.bake("/run/out/kept.tar", *passing, "--keep", "/srv/*")
    assert "1 waived" in done.stdout, done
    assert site.machine.sh("tar -xOf /run/out/kept.tar ./srv/site.key") == key
