"""Changes by real dpkg and rpm are told from changes that only look like theirs."""

import subprocess

import pytest

from support.programs import require
from support.site import write

pytestmark = pytest.mark.backend("sqlite")

FILES = ("/etc/demo/demo.conf", "/usr/share/demo/data")


def lay_out(tree, version):
    for path in FILES:
        write(tree / path[1:], f"{version}\n")
    (tree / "usr/share/demo/link").symlink_to("data")


def deb(folder, version, script):
    lay_out(tree := folder / f"deb{version}", version)
    fields = f"Package: demo\nVersion: {version}\nArchitecture: all\n"
    write(tree / "DEBIAN/control", f"{fields}Maintainer: N <n@example.org>\nDescription: tests\n")
    write(tree / "DEBIAN/conffiles", f"{FILES[0]}\n")
    write(tree / "DEBIAN/postinst", f"#!/bin/sh\n{script}\n").chmod(0o755)
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree], check=True, capture_output=True)
    return f"dpkg --force-confnew --install {tree}.deb"


def rpm(folder, version, script):
    lay_out(tree := folder / f"rpm{version}", version)
    spec = f"Name: demo\nVersion: {version}\nRelease: 1\nBuildArch: noarch\nSummary: tests\n"
    spec += f"License: MIT\n%description\n%install\ncp -a {tree}/* %buildroot\n%post\n{script}\n"
    spec += "%files\n/etc/demo\n/usr/share/demo\n"
    places = (f"--define={name} {folder}" for name in ("_topdir", "_rpmdir", "_dbpath"))
    build = ["rpmbuild", "-bb", *places, write(folder / "demo.spec", spec)]
    subprocess.run(build, check=True, capture_output=True)
    return f"rpm --upgrade --nodeps {folder}/noarch/demo-{version}-1.noarch.rpm"


@pytest.mark.parametrize(
    ("build", "builder", "removal"),
    [(deb, "dpkg-deb", "dpkg --purge demo"), (rpm, "rpmbuild", "rpm --erase demo")],
)
def test_only_what_the_record_vouches_for_is_a_packages(site, tmp_path, build, builder, removal):
    require(builder)
    machine, seen = site.machine.throwaway_root(), []

    def after(command, count):
        machine.sh(command)
        events = site.await_events("sentinel/beacon/web1/integrity/*", len(seen) + count)
        news, seen[:] = events[len(seen) :], events
        return {e["data"]["path"].rpartition("/")[2]: e["data"]["by"] for e in news}

    machine.sh(build(tmp_path, 1, "true"))
    site.start_master().minion(beacons={"integrity": {"paths": ["/etc/demo", "/usr/share/demo"]}})
    # It is there while the manager runs, and is in no record.
    upgrade = build(tmp_path, 2, "echo x > /etc/demo/extra")
    assert after(upgrade, 3) == {"demo.conf": "package", "data": "package", "extra": None}
    assert {event["data"]["package"] for event in seen} == {"demo", None}
    assert after(f"echo bad > {FILES[1]}", 1) == {"data": None}
    assert after(f"echo 2 > {FILES[1]}", 1) == {"data": None}
    swap = f"echo bad > /usr/share/swap; mv /usr/share/swap {FILES[1]}"
    assert after(build(tmp_path, 3, swap), 2) == {"demo.conf": "package", "data": None}
    assert after("rm /etc/demo/extra", 1) == {"extra": None}
    assert after(removal, 5) == dict.fromkeys(["demo.conf", "data", "link", "demo"], "package")
    assert set(after(build(tmp_path, 4, "true"), 5).values()) == {"package"}
    assert after("rm /usr/share/demo/link", 1) == {"link": None}
    status = site.run("web1", "integrity.status")["web1"]["return"]
    assert status == {"/usr/share/demo/link": "deleted"}
