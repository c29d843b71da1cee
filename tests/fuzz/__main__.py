"""Fuzzes the wire and log parsers with atheris. It exits non-zero at the first finding."""

import argparse
import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

#: With the modules whose coverage guides each. Instrumenting all of them is slow.
TARGETS = {
    "wire": r"bus/(enrolment|keys|key_history)|master/intake/minion_records"
    r"|control/(access/certificate_issuer|lease_records|jobs/minion_started)"
    r"|model/(events|values|records|names|leases|hostnames)",
    "logs": r"beacons/(sshd|syslog|replay|logfile)|model/(network|values)"
    r"|beacons/library/(_jail/\w+|_login_records|jail|log|ssh_auth|sshd_log|sudo)",
}
PACKAGE = Path(__file__).parents[2] / "sentinel"


def fuzz(name, corpus, args):
    """It never returns. An input's first byte picks the reader."""
    import atheris

    paths = (str(path.relative_to(PACKAGE).with_suffix("")) for path in PACKAGE.rglob("*.py"))
    guides = [f"sentinel/{p}".replace("/", ".") for p in paths if re.fullmatch(TARGETS[name], p)]
    with atheris.instrument_imports(include=guides):
        readers, seeds = importlib.import_module(f"fuzz.{name}").prepare(corpus.parent)
    corpus.mkdir()
    for number, (reader, seed) in enumerate(seeds):
        (corpus / str(number)).write_bytes(bytes([list(readers).index(reader)]) + seed)
    functions = list(readers.values())
    limits = (f"-max_total_time={args.seconds}", "-timeout=10", "-max_len=4096")
    options = (*limits, f"-seed={args.seed}", f"-artifact_prefix={args.found}/", "-verbosity=1")
    atheris.Setup(
        [name, str(corpus), *options],
        lambda data: data and functions[data[0] % len(functions)](data[1:]),
    )
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("--target", choices=TARGETS, help="by default, each in turn")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="0 picks one")
    parser.add_argument("--found", default=".", help="where to save an input that fails")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.scratch:
        fuzz(args.target, args.scratch / "corpus", args)
    for name in [args.target] if args.target else TARGETS:
        # The fuzzer ends its process without cleaning up.
        with tempfile.TemporaryDirectory() as scratch:
            more = (f"--target={name}", f"--scratch={scratch}")
            argv = (sys.executable, "-m", "fuzz", *sys.argv[1:], *more)
            if status := subprocess.run(argv, check=False).returncode:
                return status
    return 0


sys.exit(main())
