"""Starts fail2ban or CrowdSec on a host under attack, with the rules of Debian's package."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from subprocess import Popen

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


def _copy_parsers(root: Path, config: Path, *parsers: tuple[str, str]) -> None:
    hub = root / "usr/share/crowdsec/hub"
    shutil.copytree(root / "etc/crowdsec", config)
    for stage, name in (("s00-raw", "syslog-logs"), ("s02-enrich", "dateparse-enrich"), *parsers):
        parser = (hub / f"parsers/{stage}/crowdsecurity/{name}.yaml").read_text()
        write(config / f"parsers/{stage}/{name}.yaml", parser)


def _crowdsec_config(folder: Path, log: Path, kind: str) -> Path:
    """No central API is named, and the hub is empty."""
    config = folder / "etc"
    write(config / "acquis.yaml", f"filenames: [{log}]\nlabels: {{type: {kind}}}\n")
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
    _copy_parsers(root, folder / "etc", ("s01-parse", "sshd-logs"))
    # A bucket of five overflows at the sixth.
    scenario = (root / "usr/share/crowdsec/hub/scenarios/crowdsecurity/ssh-bf.yaml").read_text()
    write(folder / "etc/scenarios/ssh-bf.yaml", scenario.replace("capacity: 5", "capacity: 4"))
    config, programs = _crowdsec_config(folder, log, "syslog"), root / "usr/bin"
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


def _scenarios_of(hub: Path, collection: str) -> Iterator[str]:
    listed = yaml.safe_load((hub / f"collections/{collection}.yaml").read_text())
    yield from listed.get("scenarios", ())
    for inner in listed.get("collections", ()):
        yield from _scenarios_of(hub, inner)


def start_crowdsec_for_nginx(
    root: Path, target: Target, log: Path, without: str
) -> tuple[Popen[bytes], Callable[[], int]]:
    """With the package's nginx collection. Returns it, and a count of banned addresses."""
    machine, folder, share = target.host, target.folder, root / "usr/share/crowdsec"
    _copy_parsers(root, folder / "etc", ("s01-parse", "nginx-logs"), ("s02-enrich", "http-logs"))
    for name in set(_scenarios_of(share / "hub", "crowdsecurity/nginx")) - {without}:
        scenario = (share / f"hub/scenarios/{name}.yaml").read_text()
        write(folder / f"etc/scenarios/{Path(name).name}.yaml", scenario)
        # The package keeps each data file under its name at the source.
        for data in (
            each for part in yaml.safe_load_all(scenario) for each in part.get("data", ())
        ):
            shutil.copy(share / "data" / Path(data["source_url"]).name, folder / data["dest_file"])
    config, programs = _crowdsec_config(folder, log, "nginx"), root / "usr/bin"
    cscli = partial(machine.run, programs / "cscli", "-c", config)
    cscli("machines", "add", "bench", "--password", "only-on-loopback")
    with (folder / "start").open("w") as output:
        process = machine.start(programs / "crowdsec", "-c", config, stdout=output, stderr=output)
    until(lambda: machine.sh("ss -Hltn sport = :8080"))
    until(lambda: "Starting processing data" in (folder / "crowdsec.log").read_text())

    def count_banned() -> int:
        assert "expr library" not in (folder / "crowdsec.log").read_text(), "it lacks a data file"
        rows = cscli("decisions", "list", "--limit", "0").stdout.splitlines()[1:]
        return len({row.split(",")[2] for row in rows})

    return process, count_banned
