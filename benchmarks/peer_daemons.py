"""Starts fail2ban or CrowdSec on a host under attack, each set to block at the fifth failure."""

import json
import shutil
from functools import partial
from pathlib import Path

import debian_peers
import yaml
from attacks import Target

from support.site import write
from support.waiting import until


def start_fail2ban(root: Path, target: Target) -> None:
    machine, folder, log = target.host, target.folder, target.log
    config = shutil.copytree(root / "etc/fail2ban", folder / "etc")
    write(
        config / "fail2ban.local",
        f"[DEFAULT]\nallowipv6 = auto\ndbfile = {folder}/db\nlogtarget = {folder}/out\n",
    )
    jail = f"logpath = {log}\nbackend = pyinotify\nbanaction = nftables\nmaxretry = 5\nusedns = no"
    write(config / "jail.local", f"[sshd]\nignoreself = false\n{jail}\n")
    machine.sh("mkdir /run/fail2ban")
    server = debian_peers.fail2ban_command(root, "fail2ban-server")
    with (folder / "start").open("w") as output:
        machine.start(*server, "-c", config, "-f", "start", stdout=output)
    until(lambda: "Server ready" in (folder / "start").read_text())


def _crowdsec_config(root: Path, folder: Path, log: Path) -> Path:
    """The package's own parsers and scenario. No central API is named, and the hub is empty."""
    config, hub = folder / "etc", root / "usr/share/crowdsec/hub"
    shutil.copytree(root / "etc/crowdsec", config)
    for stage, name in (
        ("s00-raw", "syslog-logs"),
        ("s01-parse", "sshd-logs"),
        ("s02-enrich", "dateparse-enrich"),
    ):
        parser = (hub / f"parsers/{stage}/crowdsecurity/{name}.yaml").read_text()
        write(config / f"parsers/{stage}/{name}.yaml", parser)
    # A bucket of five overflows at the sixth.
    scenario = (hub / "scenarios/crowdsecurity/ssh-bf.yaml").read_text()
    write(config / "scenarios/ssh-bf.yaml", scenario.replace("capacity: 5", "capacity: 4"))
    write(config / "acquis.yaml", f"filenames: [{log}]\nlabels: {{type: syslog}}\n")
    credentials = str(write(config / "credentials.yaml", ""))
    index = json.dumps({kind: {} for kind in ("parsers", "scenarios", "collections")})
    settings = {
        "common": {"log_media": "file", "log_dir": str(folder), "log_level": "info"},
        "config_paths": {
            "config_dir": str(config),
            "data_dir": str(folder),
            "hub_dir": str(folder / "hub"),
            "index_path": str(write(folder / "hub/.index.json", index)),
        },
        "crowdsec_service": {"acquisition_path": str(config / "acquis.yaml")},
        "cscli": {"output": "raw"},
        "db_config": {"type": "sqlite", "db_path": str(folder / "db"), "use_wal": True},
        "api": {
            "client": {"credentials_path": credentials},
            "server": {
                "listen_uri": "127.0.0.1:8080",
                "profiles_path": str(config / "profiles.yaml"),
                "console_path": str(config / "console.yaml"),
            },
        },
    }
    return write(config / "config.yaml", yaml.safe_dump(settings))


def start_crowdsec(root: Path, poll: str, target: Target) -> None:
    machine, folder, log = target.host, target.folder, target.log
    config, programs = _crowdsec_config(root, folder, log), root / "usr/bin"
    cscli = partial(machine.run, programs / "cscli", "-c", config)
    cscli("machines", "add", "bench", "--password", "only-on-loopback")
    key = cscli("bouncers", "add", "bench").stdout.strip()
    bouncer = yaml.safe_load((folder / "etc/bouncers/crowdsec-firewall-bouncer.yaml").read_text())
    bouncer |= {"mode": "nftables", "api_key": key, "update_frequency": poll, "daemonize": False}
    bouncer_config = write(folder / "bouncer.yaml", yaml.safe_dump(bouncer))
    with (folder / "start").open("w") as output:
        machine.start(programs / "crowdsec", "-c", config, stdout=output, stderr=output)
        until(lambda: machine.sh("ss -Hltn sport = :8080"))
        bounce = (programs / "crowdsec-firewall-bouncer", "-c", bouncer_config)
        machine.start(*bounce, stdout=output, stderr=output)
