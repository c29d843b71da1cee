"""Small packages, and repositories of them on the local disk."""

import hashlib
import subprocess
import tempfile
from contextlib import contextmanager
from email.utils import formatdate

from support.site import write

SIGNER = "tests@example.org"
#: Each package's versions, oldest first.
CATALOGUE = {"alpha": ["1.0-1", "1.5-1", "2.0-1"], "beta": ["1.0-1", "2.0-1"], "gamma": ["1.0-1"]}


def _run(*argv, **options):
    return subprocess.run(argv, check=True, capture_output=True, **options).stdout


def build_debs(folder):
    """A flat repository. Alpha has a configuration file; beta recommends gamma."""
    (repository := folder / "repository").mkdir()
    for name, versions in CATALOGUE.items():
        for version in versions:
            tree = folder / f"{name}-{version}"
            fields = [f"Package: {name}", f"Version: {version}", "Architecture: all"]
            fields += ["Maintainer: Nobody <nobody@example.org>", "Description: for tests"]
            fields += ["Recommends: gamma"] * (name == "beta")
            write(tree / "DEBIAN/control", "".join(f"{field}\n" for field in fields))
            if name == "alpha":
                write(tree / "etc/alpha.conf", f"{version}\n")
                write(tree / "DEBIAN/conffiles", "/etc/alpha.conf\n")
            _run("dpkg-deb", "-Znone", "--build", tree, repository)
    index = _run("dpkg-scanpackages", "--multiversion", ".", cwd=repository)
    (repository / "Packages").write_bytes(index)
    digest = f" {hashlib.sha256(index).hexdigest()} {len(index)} Packages"
    release = f"Suite: demo\nDate: {formatdate(usegmt=True)}\nSHA256:\n{digest}\n"
    (repository / "Release").write_text(release)
    return repository


def build_configured_deb(folder, version, script):
    """A package with a configuration file and a script. Returns the command that installs it."""
    tree = folder / f"deb{version}"
    write(tree / "etc/cron.d/demo", f"# version {version}\n")
    fields = f"Package: demo\nVersion: {version}\nArchitecture: all\n"
    write(tree / "DEBIAN/control", f"{fields}Maintainer: N <n@example.org>\nDescription: tests\n")
    write(tree / "DEBIAN/conffiles", "/etc/cron.d/demo\n")
    write(tree / "DEBIAN/postinst", f"#!/bin/sh\n{script}\n").chmod(0o755)
    _run("dpkg-deb", "-Znone", "--build", tree)
    return f"dpkg --force-confold --install {tree}.deb"


@contextmanager
def signing_key(algorithm):
    """Gives the environment variable with which gpg finds a new key of `SIGNER`."""
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--passphrase", "")
        try:
            _run(*gpg, "--quick-generate-key", SIGNER, algorithm, "sign", "never")
            yield {"GNUPGHOME": home}
        finally:
            _run("gpgconf", "--homedir", home, "--kill", "gpg-agent")


def sign(repository):
    """Leaves the public key beside the packages, as key.asc."""
    with signing_key("ed25519") as home:
        gpg = ("gpg", "--homedir", home["GNUPGHOME"], "--batch")
        _run(*gpg, "--output", repository / "InRelease", "--clearsign", repository / "Release")
        _run(*gpg, "--output", repository / "key.asc", "--armor", "--export")


def build_rpms(folder):
    repository = folder / "repository"
    for name, versions in CATALOGUE.items():
        for version, release in (each.split("-") for each in versions):
            header = f"Name: {name}\nVersion: {version}\nRelease: {release}\nBuildArch: noarch\n"
            rest = "Summary: for tests\nLicense: MIT\n%description\n%files\n"
            spec = write(folder / "package.spec", header + rest)
            places = (f"_topdir {folder}", f"_rpmdir {repository}", f"_dbpath {folder}/db")
            _run("rpmbuild", "-bb", *(f"--define={place}" for place in places), spec)
    _run("createrepo_c", repository)
    return repository
