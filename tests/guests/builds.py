"""The packages that the guests install."""

import os
import subprocess
import sys
import tarfile
from functools import cache
from io import BytesIO
from pathlib import Path

from support.project import PROJECT
from support.releases import EARLIER

#: The Python of each Debian release.
PYTHONS = {"bookworm": "3.11", "trixie": "3.13"}


def _run(*argv, **options):
    # The tests' own setting would keep pip from a proxy that the machine needs.
    env = {name: value for name, value in os.environ.items() if name != "NO_PROXY"}
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, env=env, **options).stdout


def build_deb(python, tree, folder):
    _run(python, tree / "packaging/build.py", "--format=deb", "--level=1", "--out", folder)


@cache
def earlier_package(suite):
    """The earlier release's package. Its build ties it to the builder's Python."""
    folder = Path(sys.prefix) / "guests" / f"{EARLIER}-{suite}"
    if not list(folder.glob("*.deb")):
        tree, python = folder / "tree", folder / "venv/bin/python"
        with tarfile.open(fileobj=BytesIO(_run("git", "-C", PROJECT, "archive", EARLIER))) as tar:
            tar.extractall(tree)
        conda = Path(sys.prefix) / f"python{PYTHONS[suite]}/bin/python"
        _run(conda if conda.exists() else f"python{PYTHONS[suite]}", "-m", "venv", folder / "venv")
        install = (Path(sys.prefix) / "bin/uv", "pip", "install", "-q", "--python", python)
        _run(*install, "-r", tree / "requirements-dev.lock")
        _run(*install, "--no-deps", "-e", tree)
        build_deb(python, tree, folder)
    return next(folder.glob("*.deb"))
