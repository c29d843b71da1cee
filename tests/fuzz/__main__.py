"""Fuzzes the wire and log parsers with atheris. It exits non-zero at the first finding."""

import argparse
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

from support.project import PROJECT

#: Each target, with glob patterns for the source files whose coverage guides the fuzzer.
#: Instrumenting every file would be slow.
TARGETS = {
    "wire": """
        bus/enrolment.py bus/keys.py master/intake/minion_records.py
        master/intake/delivery.py
        control/access/certificate_issuer.py control/lease_records.py control/jobs/minion_started.py
        model/events.py model/values.py model/records.py model/names.py model/leases.py
        model/hostnames.py
    """,
    "logs": """
        beacons/sshd.py beacons/envelope.py beacons/replay.py beacons/logfile.py
        beacons/login_records.py beacons/library/_jail/[a-z]*.py beacons/library/jail.py
        beacons/library/log.py beacons/library/ssh_auth.py beacons/library/sshd_log.py
        beacons/library/sudo.py model/network.py model/values.py
    """,
}


def modules_to_instrument(target):
    """Ends the run if a pattern matches no file, since the fuzzer would go on without it."""
    for pattern in TARGETS[target].split():
        files = sorted(PROJECT.glob(f"sentinel/{pattern}"))
        if not files:
            sys.exit(f"no source file matches {pattern}; correct TARGETS in {__file__}")
        yield from (".".join(file.relative_to(PROJECT).with_suffix("").parts) for file in files)


def fuzz(name, corpus, args):
    """Fuzzes one target, and never returns. An input's first byte picks the parser."""
    import atheris

    with atheris.instrument_imports(include=list(modules_to_instrument(name))):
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
