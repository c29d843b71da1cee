"""At a minion's first start, reports what the rules would have blocked in the last day."""

import subprocess
import sys
import threading
from subprocess import DEVNULL, PIPE

import msgspec

from sentinel.beacons import definitions
from sentinel.beacons.service_options import DISCOVERY
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.store.schema import counter, set_counter
from sentinel.minion.services import MinionServices
from sentinel.model.values import Data, to_text

_DONE = "looked back"
_BLOCKS_LISTED = 100


def _is_wanted(services: MinionServices) -> bool:
    if counter(services.store, _DONE):
        return False
    paths = services.config.paths
    discovery = definitions.load(paths.config, ChangeDetector()).good.get(DISCOVERY)
    return bool(discovery and discovery.settings.look_back)


def _run_command(services: MinionServices, stopping: threading.Event) -> Data | None:
    """It has its own process, since the logs and the rules take much memory and CPU time."""
    folder = str(services.config.paths.config)
    argv = ["nice", sys.executable, "-m", "sentinel", "-c", folder, "--out=json", "look-back"]
    with subprocess.Popen(argv, cwd="/", stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as process:
        while not stopping.is_set():
            try:
                output, errors = process.communicate(timeout=0.2)
            except subprocess.TimeoutExpired:
                continue
            if not process.returncode:
                return msgspec.json.decode(output, type=Data)
            reason = f"the look-back failed: {to_text(errors).strip()[-300:]}"
            return {"since": None, "lines": {}, "gaps": [reason], "blocks": []}
        process.kill()
    return None


def look_back_once(services: MinionServices, stopping: threading.Event) -> None:
    if not (_is_wanted(services) and (report := _run_command(services, stopping))):
        return
    report["addresses"] = len({each["address"] for each in report["blocks"]})
    report |= {"blocks": report["blocks"][:_BLOCKS_LISTED], "gaps": report["gaps"][:20]}
    with services.spool.urgent() as tx:
        services.spool.notice(tx, "look_back", report)
        set_counter(tx, _DONE, 1)
