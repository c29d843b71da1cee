"""A root as a tar, or as an OCI image with one layer."""

import gzip
import hashlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import msgspec

from sentinel.model.errors import SentinelError
from sentinel.model.values import Data

_TYPE = "application/vnd.oci.image"
#: OCI names them as Go does.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}


def run_tool(*argv: str | Path) -> None:
    done = subprocess.run(argv, check=False, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SentinelError(f"{argv[0]} failed: {done.stderr.strip()[-400:]}")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def write_tar(root: Path, file: Path) -> None:
    # Capabilities and access lists are extended attributes.
    options = ["--numeric-owner", "--xattrs", "--xattrs-include=*", "--sort=name"]
    run_tool("tar", "--create", *options, "--file", file, "--directory", root, ".")


def write_oci(root: Path, file: Path, tag: str) -> None:
    """An image layout in a tar. It uses the folder of `file` for its parts."""
    layout = file.with_name("layout")
    blobs = layout / "blobs/sha256"
    blobs.mkdir(parents=True)
    draft = layout / "draft"

    def add_blob(kind: str, content: Data | None = None) -> Data:
        if content:
            draft.write_bytes(msgspec.json.encode(content))
        size, digest = draft.stat().st_size, digest_of(draft)
        draft.rename(blobs / digest.partition(":")[2])
        return {"mediaType": f"{_TYPE}.{kind}", "digest": digest, "size": size}

    write_tar(root, file)
    with file.open("rb") as plain, gzip.GzipFile(draft, "wb", compresslevel=3, mtime=0) as packed:
        shutil.copyfileobj(plain, packed)
    layer, machine = add_blob("layer.v1.tar+gzip"), os.uname().machine
    has_minion = os.path.lexists(root / "usr/bin/sentinel")
    config = {
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "architecture": _ARCHITECTURES.get(machine, machine),
        "os": "linux",
        "config": {"Cmd": ["/usr/bin/sentinel", "minion"] if has_minion else ["/bin/sh"]},
        "rootfs": {"type": "layers", "diff_ids": [digest_of(file)]},
    }
    parts = {"config": add_blob("config.v1+json", config), "layers": [layer]}
    kind = "manifest.v1+json"
    manifest = add_blob(kind, {"schemaVersion": 2, "mediaType": f"{_TYPE}.{kind}", **parts})
    manifest["annotations"] = {"org.opencontainers.image.ref.name": tag}
    index = {"schemaVersion": 2, "manifests": [manifest]}
    (layout / "index.json").write_bytes(msgspec.json.encode(index))
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    run_tool("tar", "--create", "--file", file, "--directory", layout, *sorted(os.listdir(layout)))
