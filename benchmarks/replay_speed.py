"""How fast does `beacon replay` read a log, beside fail2ban-regex?

    python benchmarks/replay_speed.py [--lines 200000] [--packages DIR]

It measures the `ssh_auth` beacon, and two jails that have the very filter that fail2ban is given:
`sshd`, and one for an access log that names no date format.

Run it as root on Debian, with `sentinel` on the PATH. It exits 1 below three times the speed.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import debian_peers

from support.machine import Machine

TARGET = 3
RUNS = 3
WEB_FILTER = r"""
[Definition]
failregex = ^<HOST> \S+ \S+ \[\] "POST /wp-login\.php[^"]*" 40[13]
"""


def _connection(chance: random.Random) -> list[str]:
    """What one visit leaves in the log of a host that faces the internet."""
    address = f"198.{chance.choice((18, 19))}.{chance.randrange(8)}.{chance.randrange(1, 255)}"
    peer = f"{address} port {chance.randrange(1024, 65536)}"
    user = chance.choice(("admin", "test", "oracle", "ubuntu", "git"))
    pam = f"pam_unix(sshd:auth): authentication failure; uid=0 euid=0 tty=ssh rhost={address}"
    bye = f"Received disconnect from {peer}:11: Bye Bye [preauth]"
    unknown = [
        *(f"Invalid user {user} from {peer}", "pam_unix(sshd:auth): check pass; user unknown", pam),
        f"Failed password for invalid user {user} from {peer} ssh2",
        *(bye, f"Disconnected from invalid user {user} {peer} [preauth]"),
    ]
    root = [
        *(f"{pam}  user=root", f"Failed password for root from {peer} ssh2"),
        *(bye, f"Disconnected from authenticating user root {peer} [preauth]"),
    ]
    welcome = [
        f"Accepted publickey for deploy from {peer} ssh2: ED25519 SHA256:{'A' * 43}",
        "pam_unix(sshd:session): session opened for user deploy(uid=1000) by (uid=0)",
        "pam_unix(sshd:session): session closed for user deploy",
    ]
    return chance.choices((unknown, root, welcome), (5, 4, 1))[0]


def auth_log() -> Iterator[str]:
    chance, instant = random.Random(1), time.time() - 7 * 86400
    for pid in count(1000):
        program, messages = "sshd", _connection(chance)
        if chance.random() < 0.1:
            program, messages = "CRON", ["pam_unix(cron:session): session closed for user root"]
        for message in messages:
            instant += chance.random()
            stamp = time.strftime("%b %e %H:%M:%S", time.localtime(instant))
            yield f"{stamp} web1 {program}[{pid}]: {message}\n"


def access_log() -> Iterator[str]:
    chance, instant = random.Random(1), time.time() - 7 * 86400
    agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0"
    for number in count():
        instant += chance.random()
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S %z", time.localtime(instant))
        request = f'"GET /shop/item/{number}?page=2 HTTP/1.1" 200'
        if chance.random() < 0.05:
            request = '"POST /wp-login.php HTTP/1.1" 401'
        address = f"198.18.{chance.randrange(8)}.{chance.randrange(1, 255)}"
        yield f'{address} - - [{stamp}] {request} 5123 "https://example.org/" "{agent}"\n'


JAILS = {"sshd": auth_log, "web": access_log}


def _fastest(machine: Machine, argv: list[str], output: Path) -> float:
    seconds = []
    for _ in range(RUNS):
        with output.open("wb") as file:
            began = time.monotonic()
            subprocess.run(machine.command(*argv), stdout=file, stderr=subprocess.PIPE, check=True)
            seconds.append(time.monotonic() - began)
    return min(seconds)


def _import_jails(root: Path, folder: Path) -> Path:
    """Make the beacons `jail-sshd` and `jail-web`. Returns the fail2ban folder they come from."""
    theirs = shutil.copytree(root / "etc/fail2ban", folder / "fail2ban")
    shutil.rmtree(theirs / "jail.d")
    (theirs / "filter.d/web.conf").write_text(WEB_FILTER)
    jails = (f"[{name}]\nenabled = true\nbackend = polling\nlogpath = /log\n" for name in JAILS)
    (theirs / "jail.local").write_text("".join(jails))
    command = ["sentinel", "-c", str(folder), "import", "fail2ban", str(theirs)]
    subprocess.run(command, capture_output=True, check=True)
    return theirs


def _replay(folder: Path, beacon: str, log: Path) -> tuple[float, int]:
    """The seconds that it takes, and the failures that it finds."""
    with closing(Machine()) as machine:
        replay = ["sentinel", "-c", str(folder), "beacon", "replay", beacon, str(log)]
        seconds = _fastest(machine, replay, output := folder / "out")
    return seconds, output.read_text().count(f"/{beacon}/failed")


def _fail2ban_regex(root: Path, settings: Path, name: str, log: Path) -> tuple[float, int]:
    with closing(Machine()) as machine:
        regex = debian_peers.fail2ban_command(root, "fail2ban-regex")
        output = settings.parent / "out"
        seconds = _fastest(machine, [*regex, "-c", str(settings), str(log), name], output)
    read = re.search(r"Lines: \d+ lines, \d+ ignored, (\d+) matched", output.read_text())
    assert read, output.read_text()[-2000:]
    return seconds, int(read[1])


def measure(folder: Path, packages: Path, lines: int) -> Iterator[dict[str, Any]]:
    root, log = debian_peers.unpack(packages, "fail2ban"), folder / "log"
    settings = _import_jails(root, folder)
    for name, make_log in JAILS.items():
        log.write_text(text := "".join(islice(make_log(), lines)))
        theirs, matched = _fail2ban_regex(root, settings, name, log)
        expected = {f"jail-{name}": matched}
        if name == "sshd":
            expected["ssh_auth"] = text.count("Failed password")
        for beacon, failures in expected.items():
            ours, found = _replay(folder, beacon, log)
            assert 0 < found == failures <= matched, f"{beacon} found {found}, not {failures}"
            yield {
                "beacon": beacon,
                "lines": lines,
                "failures": failures,
                "sentinel_seconds": round(ours, 2),
                "fail2ban": debian_peers.version(packages, "fail2ban"),
                "fail2ban_seconds": round(theirs, 2),
                "ratio": round(theirs / ours, 1),
            }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lines", type=int, default=200_000)
    parser.add_argument("--packages", type=Path, help="a folder that keeps the .deb files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        packages = args.packages or Path(folder, "packages")
        results = list(measure(Path(folder), packages, args.lines))
    print(*map(json.dumps, results), sep="\n")
    return 0 if all(each["ratio"] >= TARGET for each in results) else 1


if __name__ == "__main__":
    sys.exit(main())
