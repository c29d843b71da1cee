"""Builds a .deb and an .rpm that hold Sentinel and its locked dependencies.

They are for this machine's architecture and this Python's minor version.
"""

import argparse
import compileall
import os
import platform
import py_compile
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from licences import EXTRAS, INVENTORY, PROJECT, ROOT, needed, pins

from sentinel import __version__

HERE, NAME = ROOT / "packaging", PROJECT["name"]
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
HOME = "usr/lib/sentinel"
SITE = f"{HOME}/lib/{PYTHON}/site-packages"
UNITS = "usr/lib/systemd/system"
GLIBC = 28
_ABOUT = "Watches Linux hosts, and answers attacks with containment that ends by itself."
_COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/sentinel",
    "fish": "usr/share/fish/vendor_completions.d/sentinel.fish",
}
#: Always on, so that leases return and end even where the minion has been disabled.
_WANTED = {"multi-user.target": "sentinel-leases.service", "timers.target": "sentinel-reap.timer"}


def run(*argv: object) -> str:
    done = subprocess.run(list(map(str, argv)), cwd=ROOT, check=False, capture_output=True)
    if done.returncode:
        sys.exit(f"{argv[0]} failed:\n{(done.stdout + done.stderr).decode()}")
    return done.stdout.decode()


def put(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def script(name: str) -> str:
    return (HERE / "scripts" / f"{name}.sh").read_text()


def install_python(tree: Path, work: Path, extras: list[str]) -> None:
    """A virtual environment on the system's Python, so that no other package can change it."""
    locked, site = pins(), tree / SITE
    put(lock := work / "lock", "\n".join(locked[name][1] for name in sorted(needed(extras))))
    tags = ["2014", *(f"_2_{minor}" for minor in range(17, GLIBC + 1))]
    platforms = [f"--platform=manylinux{tag}_{platform.machine()}" for tag in tags]
    options = ["--no-deps", "--require-hashes", "--only-binary=:all:", "--no-compile", *platforms]
    run(sys.executable, "-m", "pip", "install", *options, "--target", site, "-r", lock)
    shutil.rmtree(site / "bin", ignore_errors=True)
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", work)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    # Not by time, which packaging may change: Python would then write files that no package owns.
    by_hash = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(site, ddir=f"/{SITE}", quiet=2, invalidation_mode=by_hash)
    put(tree / HOME / "pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n")
    (tree / HOME / "lib64").symlink_to("lib")
    (tree / HOME / "bin").mkdir()
    (tree / HOME / "bin/python").symlink_to(f"/usr/bin/{PYTHON}")
    launcher = f"#!/{HOME}/bin/python -I\nfrom sentinel.__main__ import main\n\nmain()\n"
    put(tree / "usr/bin/sentinel", launcher, 0o755)


def install_rest(tree: Path) -> None:
    for unit in (HERE / "systemd").iterdir():
        put(tree / UNITS / unit.name, unit.read_text())
    for target, unit_name in _WANTED.items():
        (wants := tree / UNITS / f"{target}.wants").mkdir()
        (wants / unit_name).symlink_to(f"../{unit_name}")
    for shell, path in _COMPLETIONS.items():
        put(tree / path, run(sys.executable, "-m", "sentinel", "completion", shell))
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), INVENTORY):
        put(tree / "usr/share/doc" / NAME / page.relative_to(ROOT), page.read_text())


def build_deb(tree: Path, work: Path, args: argparse.Namespace) -> Path:
    shutil.copytree(tree, root := work / "deb", symlinks=True, copy_function=os.link)
    architecture = run("dpkg", "--print-architecture").strip()
    fields = {
        "Package": NAME,
        "Version": f"{__version__}-{args.release}",
        "Architecture": architecture,
        "Maintainer": args.maintainer,
        "Section": "admin",
        "Priority": "optional",
        "Installed-Size": sum(path.lstat().st_size for path in root.rglob("*")) >> 10,
        "Depends": f"{PYTHON}, libc6 (>= 2.{GLIBC}), libstdc++6",
        "Recommends": "nftables | iptables",
        "Description": f"{PROJECT['description']}\n {_ABOUT}",
    }
    put(root / "DEBIAN/control", "".join(f"{key}: {value}\n" for key, value in fields.items()))
    for name, when, body in (
        ("postinst", "configure", "installed"),
        ("prerm", "remove", "removing"),
    ):
        text = f'#!/bin/sh\nset -e\n[ "$1" = {when} ] || exit 0\n{script(body)}'
        put(root / "DEBIAN" / name, text, 0o755)
    file = args.out / f"{NAME}_{fields['Version']}_{architecture}.deb"
    run("dpkg-deb", "--root-owner-group", "-Zgzip", f"-z{args.level}", "--build", root, file)
    return file


def build_rpm(tree: Path, work: Path, args: argparse.Namespace) -> Path:
    file = args.out / f"{NAME}-{__version__}-{args.release}.{platform.machine()}.rpm"
    units = (tree / UNITS).rglob("sentinel-*")
    owned = [HOME, "usr/bin/sentinel", f"usr/share/doc/{NAME}", *_COMPLETIONS.values()]
    owned += [str(unit.relative_to(tree)) for unit in units]
    spec = [
        "%global __os_install_post %{nil}",
        "%global debug_package %{nil}",
        "%global _build_id_links none",
        f"%global _binary_payload w{args.level}.gzdio",
        f"Name: {NAME}\nVersion: {__version__}\nRelease: {args.release}",
        f"Summary: {PROJECT['description']}\nPackager: {args.maintainer}",
        f"License: see /usr/share/doc/{NAME}/packaging/licences.md",
        f"AutoReqProv: no\nRequires: /usr/bin/{PYTHON}, glibc >= 2.{GLIBC}, libstdc++",
        "Recommends: nftables",
        f"%description\n{_ABOUT}",
        f"%install\ncp -al '{tree}/.' '%{{buildroot}}'",
        f"%post\n{script('installed')}",
        f'%preun\n[ "$1" = 0 ] || exit 0\n{script("removing")}',
        "%files\n%defattr(-,root,root,-)",
        *(f"/{path}" for path in owned),
    ]
    put(work / "rpm.spec", "\n".join(spec) + "\n")
    macros = {"_topdir": work / "rpm", "_rpmdir": args.out, "_rpmfilename": file.name}
    run("rpmbuild", "-bb", *(f"--define={k} {v}" for k, v in macros.items()), work / "rpm.spec")
    return file


def main() -> None:
    builders = {"deb": (build_deb, "dpkg-deb"), "rpm": (build_rpm, "rpmbuild")}
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--format", choices=builders, action="append", help="by default, both")
    option("--extras", nargs="*", choices=EXTRAS, default=["postgres"], help="default: postgres")
    option("--out", type=lambda text: Path(text).resolve(), default=ROOT / "dist", metavar="DIR")
    option("--release", type=int, default=1, help="the number after the version")
    option("--maintainer", default="root <root@localhost>", help="you, as NAME <ADDRESS>")
    option("--level", type=int, choices=range(1, 10), default=6, help="of compression")
    args = parser.parse_args()
    chosen = [builders[name] for name in dict.fromkeys(args.format or builders)]
    for _, program in chosen:
        if not shutil.which(program):
            parser.error(f"{program} is not installed; install it, or choose one --format")
    args.out.mkdir(parents=True, exist_ok=True)
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        install_python(tree := work / "tree", work, args.extras)
        install_rest(tree)
        for build, _ in chosen:
            print(build(tree, work, args))


if __name__ == "__main__":
    main()
