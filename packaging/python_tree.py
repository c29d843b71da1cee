"""Lays out one set of Python packages that works with each supported Python.

A compiled module has the Python's version in its file name, so the wheels for all versions unpack
into one folder. The host's own Python is used, and so gets the distribution's security updates.
"""

import os
import platform
import re
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build_steps import HERE, put, run
from licences import PROJECT, needed, pins

HOME = "usr/lib/sentinel"
GLIBC = 28
_CLASSIFIER = "Programming Language :: Python :: "
PYTHONS = [each.removeprefix(_CLASSIFIER) for each in PROJECT["classifiers"] if _CLASSIFIER in each]


def _download(version: str, work: Path, extras: list[str]) -> list[Path]:
    locked, folder = pins(version), work / f"wheels-{version}"
    # pip would judge a marker by the Python that runs it.
    entries = (
        re.sub(r" ;[^\\]*", " ", locked[name][1]) for name in sorted(needed(extras, version))
    )
    put(lock := work / f"lock-{version}", "\n".join(entries))
    tags = ["2014", *(f"_2_{minor}" for minor in range(17, GLIBC + 1))]
    options = [f"--platform=manylinux{tag}_{platform.machine()}" for tag in tags]
    options += [
        "--no-deps",
        "--require-hashes",
        "--only-binary=:all:",
        f"--python-version={version}",
    ]
    run(sys.executable, "-m", "pip", "download", *options, "--dest", folder, "-r", lock)
    return sorted(folder.glob("*.whl"))


def _unpack(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            top = entry.filename.partition("/")[0]
            if entry.is_dir() or top.endswith(".data"):
                continue  # Only scripts and headers are there.
            if "/__pycache__/" in entry.filename:
                continue  # The install compiles each module for the host's Python.
            path, content = folder / entry.filename, archive.read(entry)
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            elif path.read_bytes() != content and not _may_differ(entry.filename):
                sys.exit(
                    f"{entry.filename} differs between Python versions, so they cannot share it"
                )


def _may_differ(name: str) -> bool:
    """Metadata, and a bundled C library, whose name has a hash of what it was made from."""
    return name.partition("/")[0].endswith((".dist-info", ".libs"))


def install_python(tree: Path, work: Path, extras: list[str]) -> list[Path]:
    """Return the wheels of the dependencies."""
    home = tree / HOME
    with ThreadPoolExecutor() as pool:
        downloads = pool.map(lambda version: _download(version, work, extras), PYTHONS)
        run(sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", work)
        wheels = list({wheel.name: wheel for found in downloads for wheel in found}.values())
    for wheel in (*wheels, *work.glob("*.whl")):
        _unpack(wheel, home / "packages")
    # A virtual environment for each Python, so that no other package can change what is imported.
    put(home / "pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n")
    (home / "lib64").symlink_to("lib")
    names = " ".join(f"python{version}" for version in PYTHONS)
    put(home / "bin/python", (HERE / "python.sh").read_text().replace("@PYTHONS@", names), 0o755)
    for python in names.split():
        put(home / "lib" / python / "site-packages/sentinel.pth", "../../../packages\n")
        os.symlink(f"/usr/bin/{python}", home / "bin" / python)
    launcher = f"#!/{HOME}/bin/python -I\nfrom sentinel.__main__ import main\n\nmain()\n"
    put(tree / "usr/bin/sentinel", launcher, 0o755)
    return wheels
