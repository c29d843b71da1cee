"""How long after the fifth failed login is an address blocked, beside fail2ban and CrowdSec?

    python benchmarks/time_to_block.py [--attackers 15] [--packages DIR]

Run it as root on Debian, with `sentinel` on the PATH. Each product has network and mount
namespaces of its own, whose only cable leads to the attackers'. It exits 1 unless Sentinel leads.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import debian_peers
from attacks import Target, attacked, source
from peer_daemons import start_crowdsec, start_fail2ban

#: The attacks are spread over the longest polling interval of any product.
SPREAD_SECONDS = 10.3

Start = Callable[[Target], object]


def measure(start: Start, folder: Path, attackers: int) -> dict[str, float]:
    with attacked(folder) as target, ThreadPoolExecutor(attackers) as pool:

        def attack(number: int) -> float:
            time.sleep(SPREAD_SECONDS * number / attackers)
            return target.time_new_attacker(source(number))

        start(target)
        time.sleep(3)
        target.time_new_attacker()  # Not counted: a first block also makes the firewall's tables.
        seconds = list(pool.map(attack, range(attackers)))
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
            "sentinel": Target.start_sentinel,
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
