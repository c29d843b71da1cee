"""Salt itself, run on the same folder as Sentinel."""

import json
import os
import sys
from pathlib import Path

import pytest

from support import selection

#: Salt's settings that keep it from looking beyond the machine, or hiding what is compared.
QUIET = {"metadata_server_grains": False, "enable_fqdns_grains": False, "pillar_mask_output": False}


def salt_program(name):
    """Returns the path of one of Salt's programs, or skips the test."""
    assert not selection.is_running_fast_test, "mark this test `external`: it needs Salt"
    program = Path(os.environ.get("SALT_BIN") or Path(sys.prefix, "salt/bin"), name)
    if not program.exists():
        pytest.skip("Salt is not installed; set SALT_BIN, or use scripts/test")
    return program


def salt_call(host, *words):
    """`salt-call --local` on a StateHost host, with the same states and pillar."""
    folder = host.node.folder.with_name(f"{host.node.folder.name}-salt")
    folder.mkdir(exist_ok=True)
    roots = {
        "file_roots": {"base": [str(host.states)]},
        "pillar_roots": {"base": [str(host.pillar)]},
    }
    settings = {**roots, **host.node.settings, **QUIET, "root_dir": str(folder)}
    (folder / "minion").write_text(json.dumps(settings))
    argv = (salt_program("salt-call"), "-c", folder, "--local", "--out=json", *words)
    done = host.machine.run(*argv, check=False)
    assert done.stdout.startswith("{"), done.stderr
    return json.loads(done.stdout)["local"]
