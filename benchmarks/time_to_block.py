"""How long after the fifth failed login is an address blocked, beside fail2ban and CrowdSec?

    python benchmarks/time_to_block.py [--attackers 15] [--packages DIR]

Run it as root on Debian, with `sentinel` on the PATH. Each product has network and mount
namespaces of its own, whose only cable leads to the attackers'. It exits 1 unless Sentinel leads.
"""

import argparse
import contextlib
import json
import shutil
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import debian_peers

from support.machine import Machine
from support.site import Site, append, failed_login, write
from support.waiting import until

HOST = "203.0.113.1"
#: The attacks are spread over the longest polling interval of any product.
SPREAD_SECONDS = 10.3
_PATIENCE = 30

Start = Callable[[Machine, Path, Path], None]


def start_sentinel(machine: Machine, folder: Path, log: Path) -> None:
    site = Site(machine, folder)
    shipped = (Path(__file__).parents[1] / "reactor.d/ssh.yaml").read_text()
    site.rule(shipped.replace("mode: observe", "mode: enforce"))
    site.start_master().minion(beacons={"ssh_auth": {"file": str(log)}})


def start_fail2ban(root: Path, machine: Machine, folder: Path, log: Path) -> None:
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


def start_crowdsec(root: Path, poll: str, machine: Machine, folder: Path, log: Path) -> None:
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


def _serve(listener: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            listener.accept()[0].close()


def _gets_in(address: str) -> bool:
    try:
        socket.create_connection((HOST, 22), 0.5, (address, 0)).close()
    except (TimeoutError, ConnectionRefusedError):
        return False
    return True


def _attack(outside: Machine, log: Path, address: str, delay: float) -> float:
    """Seconds from the fifth line to the start of the first connection that fails."""

    def fail(port: int) -> None:
        stamp = time.strftime("%b %e %H:%M:%S")
        append(log, f"{stamp} web1 sshd[{port}]: {failed_login(address, port)}")

    time.sleep(delay)
    with outside.inside():
        for port in range(4001, 4005):
            fail(port)
        time.sleep(0.3)
        assert _gets_in(address), f"{address} was blocked before its fifth failure"
        began = time.monotonic()
        fail(4005)
        while (waited := time.monotonic() - began) < _PATIENCE:
            if not _gets_in(address):
                return waited
            time.sleep(max(0.001, waited / 50))
    raise AssertionError(f"{address} was never blocked")


def measure(start: Start, folder: Path, attackers: int) -> dict[str, float]:
    first, *addresses = (f"203.0.113.{10 + number}" for number in range(attackers + 1))
    log = write(folder / "auth.log", "start\n")
    with closing(Machine()) as host, closing(Machine()) as outside:
        host.wire(outside, [f"{HOST}/24"], [f"{each}/24" for each in (first, *addresses)])
        with host.listen(22) as listener, ThreadPoolExecutor(attackers) as pool:
            threading.Thread(target=_serve, args=(listener,), daemon=True).start()
            start(host, folder, log)
            # Not counted: a first block also makes the firewall's tables.
            _attack(outside, log, first, delay=3)
            delays = (SPREAD_SECONDS * number / attackers for number in range(attackers))
            seconds = list(pool.map(partial(_attack, outside, log), addresses, delays))
            listener.shutdown(socket.SHUT_RDWR)
    figures = {"median_ms": statistics.median, "least_ms": min, "most_ms": max}
    return {name: round(1000 * figure(seconds), 1) for name, figure in figures.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--attackers", type=int, default=15, choices=range(1, 200), metavar="N")
    parser.add_argument("--packages", type=Path, help="a folder that keeps the .deb files")
    args, medians = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        packages = args.packages or Path(folder, "packages")
        root = debian_peers.unpack(packages, *debian_peers.FAIL2BAN, *debian_peers.CROWDSEC)
        version = partial(debian_peers.version, packages)
        products: dict[str, Start] = {
            "sentinel": start_sentinel,
            f"fail2ban {version('fail2ban')}": partial(start_fail2ban, root),
            f"crowdsec {version('crowdsec')}": partial(start_crowdsec, root, "10s"),
            "crowdsec, polled every 100 ms": partial(start_crowdsec, root, "100ms"),
        }
        for number, (name, start) in enumerate(products.items()):
            result = measure(start, Path(folder, str(number)), args.attackers)
            print(json.dumps({"product": name, **result}), flush=True)
            medians[name] = result["median_ms"]
    return 0 if min(medians, key=medians.__getitem__) == "sentinel" else 1


if __name__ == "__main__":
    sys.exit(main())
