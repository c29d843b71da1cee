"""What the steps of a build share."""

import subprocess
import sys
from pathlib import Path

from licences import PROJECT, ROOT

HERE, NAME = ROOT / "packaging", PROJECT["name"]


def run(*argv: object, cwd: Path = ROOT) -> str:
    done = subprocess.run(list(map(str, argv)), cwd=cwd, check=False, capture_output=True)
    if done.returncode:
        sys.exit(f"{argv[0]} failed:\n{(done.stdout + done.stderr).decode()}")
    return done.stdout.decode()


def put(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
