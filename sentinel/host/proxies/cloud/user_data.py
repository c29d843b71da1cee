"""The script that a new machine runs: it installs, pins the master, and enrols once."""

import shlex
from pathlib import Path

from sentinel.core.config.settings import MasterSettings
from sentinel.host.proxies.cloud.provider import Profile, Provider
from sentinel.model.values import normalise, to_json


def user_data(
    name: str, profile: Profile, provider: Provider, master: MasterSettings, finger: str, token: str
) -> str:
    settings = {"master_port": master.ret_port, "publish_port": master.publish_port}
    settings |= normalise(
        {**profile.minion, "grains": {**profile.minion.get("grains", {}), **profile.grains}}
    )
    address = settings.pop("master", provider.master_address)
    options = [
        "--master",
        str(address),
        "--master-finger",
        finger,
        "--id",
        name,
        "--token-file",
        "-",
    ]
    options += (
        ["--package", profile.package, "--sha256", str(profile.sha256)] if profile.package else []
    )
    bootstrap = Path(__file__).with_name("bootstrap.sh").read_text()
    lines = [
        "#!/bin/sh",
        "set -e",
        "mkdir -p /etc/sentinel/minion.d",
        f"printf '%s\\n' {shlex.quote(to_json(settings))} > /etc/sentinel/minion.d/cloud.conf",
        f"echo {token} | {shlex.join(['sh', '-c', bootstrap, 'bootstrap', *options])}",
        *["exec sentinel minion -c /etc/sentinel"] * provider.makes_containers,
    ]
    return "\n".join(lines) + "\n"
