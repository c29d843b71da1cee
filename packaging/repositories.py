"""Signed apt and dnf repositories, as folders for any web server. Earlier packages stay in them."""

import shutil
import sys
from pathlib import Path

from build_steps import NAME, put, run

PROGRAMS = {"deb": ("gpg", "apt-ftparchive"), "rpm": ("gpg", "rpmsign", "createrepo_c")}


def public_key(key: str) -> str:
    run("gpg", "--list-secret-keys", "--", key)
    listing = run("gpg", "--with-colons", "--list-keys", "--", key)
    if sum(line.startswith("pub:") for line in listing.splitlines()) != 1:
        sys.exit(f"several keys match {key}; give a fingerprint")
    return run("gpg", "--armor", "--export", "--", key)


def _sign(key: str, how: str, file: Path, signature: Path) -> None:
    options = ("--yes", "--armor", "--digest-algo=SHA256", "--local-user", key)
    run("gpg", *options, "--output", signature, how, file)


def _index_apt(folder: Path, key: str) -> None:
    for name in ("Release", "InRelease"):
        (folder / name).unlink(missing_ok=True)
    put(folder / "Packages", run("apt-ftparchive", "packages", ".", cwd=folder))
    fields = (f"-oAPT::FTPArchive::Release::{field}={NAME}" for field in ("Origin", "Label"))
    put(folder / "Release", run("apt-ftparchive", *fields, "release", ".", cwd=folder))
    _sign(key, "--clearsign", folder / "Release", folder / "InRelease")


def _index_dnf(folder: Path, key: str) -> None:
    run("createrepo_c", "--quiet", folder)
    index = folder / "repodata/repomd.xml"
    _sign(key, "--detach-sign", index, index.with_name("repomd.xml.asc"))


def publish(package: Path, key: str, public: str) -> None:
    """Add a package to the repository beside it. An .rpm is itself signed too."""
    is_rpm = package.suffix == ".rpm"
    if is_rpm:
        macros = (f"_gpg_name {key}", f"__gpg {shutil.which('gpg')}", "_gpg_digest_algo sha256")
        run("rpmsign", *(f"--define={each}" for each in macros), "--addsign", package)
    put((folder := package.parent / ("dnf" if is_rpm else "apt")) / "sentinel.asc", public)
    shutil.copy(package, folder)
    (_index_dnf if is_rpm else _index_apt)(folder, key)
