"""A master and its minions, run as users run them: from files and the command line."""

import json
import os
import shutil
import signal
import subprocess
import textwrap

import yaml

from sentinel.bus.control_socket import ask
from sentinel.bus.keys import MasterKeys, fingerprint
from sentinel.core.config.loader import load_master
from sentinel.model.errors import SentinelError
from sentinel.reactor.event_checks import fields_of

from support.waiting import until


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def append(path, *lines):
    with path.open("ab") as file:
        file.write(b"".join(os.fsencode(line) + b"\n" for line in lines))


def failure(address, port=4022, user="root"):
    return f"Failed password for {user} from {address} port {port} ssh2"


def sentinel(*args, status=0, machine=None, stdin=b"", program="sentinel", env=None):
    argv = [program, *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]
    done = subprocess.run(
        machine.command(*argv) if machine else argv,
        input=stdin,
        capture_output=True,
        timeout=120,
        check=False,
        env=env,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), (
        f"{args}: {done.returncode} {done.stdout}{done.stderr}"
    )
    return done


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def owners(site):
    """False while the master restarts, which it may do between any two calls."""
    try:
        return site.is_up() and {m["name"]: m["owner"] for m in site.ask("status")[0]["masters"]}
    except SentinelError:
        return False


class Node:
    def __init__(self, machine, folder, role, settings):
        self.machine, self.folder, self.role = machine, folder, role
        self.name = folder.name
        self.process = None
        self.settings = {}
        self.log_file = folder / "output"
        self.state = folder / "data/var/lib/sentinel" / role
        self.keys = folder / "data/etc/sentinel/pki" / role
        self.configure(**settings)

    def configure(self, **settings):
        self.settings |= settings
        write(self.folder / self.role, yaml.safe_dump(self.settings))

    def start(self, *flags, prefix=()):
        with self.log_file.open("ab") as output:
            argv = (*prefix, "sentinel", self.role, "-c", self.folder, *flags)
            self.process = self.machine.start(*argv, stdout=output, stderr=output)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(20) == 0

    def log(self):
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def cli(self, *args, **options):
        return sentinel("-c", self.folder, *args, machine=self.machine, **options)

    def json(self, *args, **options):
        return json.loads(self.cli("--out=json", *args, **options).stdout)


class Site:
    def __init__(self, machine, root, master="master"):
        self.machine, self.root = machine, root
        self.master = Node(machine, root / master, "master", {})
        self.minions = {}
        self.cli, self.json = self.master.cli, self.master.json
        self._paths = load_master(self.master.folder).paths

    def ask(self, operation, **arguments):
        return list(ask(self._paths, operation, **arguments))

    def is_up(self):
        assert self.master.process.poll() is None, self.master.log()
        try:
            return self.ask("key.list")
        except SentinelError:
            return False

    def start_master(self, *flags, **settings):
        self.master.configure(**settings)
        self.master.start(*flags)
        until(self.is_up)
        return self

    def twin(self, name, **settings):
        """The site as seen from a further master, with this one's identity, settings and files."""
        other = Site(self.machine, self.root, name)
        other.minions = self.minions
        other.master.configure(**self.master.settings | {"master_id": name} | settings)
        MasterKeys(self.master.keys)
        # A running master may be writing a key, under a hidden name that is gone a moment later.
        shutil.copytree(self.master.keys, other.master.keys, ignore=shutil.ignore_patterns(".*"))
        for folder in ("reactor.d", "playbooks", "states", "pillar"):
            (self.master.folder / folder).mkdir(exist_ok=True)
            (other.master.folder / folder).symlink_to(self.master.folder / folder)
        return other

    def rule(self, text, file="rules.yaml"):
        return write(self.master.folder / "reactor.d" / file, text)

    def new_minion(self, name, machine=None, folder=None, **settings):
        quick = {"id": name, "acceptance_wait_time": 0.1, "reconnect_max": 0.5}
        if machine not in (None, self.machine):
            quick["master_finger"] = fingerprint(MasterKeys(self.master.keys).identity)
        node = Node(
            machine or self.machine, self.root / (folder or name), "minion", quick | settings
        )
        self.minions[folder or name] = node
        return node

    def minion(self, name="web1", **options):
        """A minion that is accepted and connected."""
        node = self.new_minion(name, **options).start()
        self.accept(name)
        return node

    def list_keys(self, pattern="*"):
        return self.ask("key.list", pattern=pattern)[0]["keys"]

    def accept_keys(self, pattern):
        fingerprints = [key["fingerprint"] for key in until(lambda: self.list_keys(pattern))]
        self.ask("key.change", act="accept", fingerprints=fingerprints)

    def accept(self, name):
        self.accept_keys(name)
        self.await_minion(name)

    def run(self, target, function, *words, **options):
        """Like `exec`, without the cost of a process; returns replies by minion."""
        asked = {"client": "local", "function": function, "words": words, "target": target}
        return {reply["minion"]: reply for reply in self.ask("job.run", **asked, **options)[1:]}

    def await_minion(self, name):
        until(lambda: any(key["state"] == "accepted" for key in self.list_keys(name)))
        until(lambda: self.run(name, "test.ping", timeout=2)[name]["status"] == "ok", step=0.1)

    def fire(self, tag, data=None):
        return self.ask("event.fire", events=[(tag, data or {})])[0][0]

    def events(self, pattern="*"):
        pages = self.ask("event.listen", pattern=pattern, follow=False)
        events = [event for page in pages for event in page["events"]]
        for event in (each for each in events if each["origin"] in self.minions):
            # So a beacon's declared fields cannot fall behind what it sends.
            if (fields := fields_of(event["tag"], {})) is not None:
                assert event["data"].keys() <= fields, event
        return events

    def await_events(self, pattern, count=1, timeout=30):
        def enough():
            return events if len(events := self.events(pattern)) >= count else None

        return until(enough, timeout, step=0.05 if count < 500 else 0.4)

    def returns(self, function):
        events = self.events("sentinel/job/*/ret/*")
        return [event["data"] for event in events if event["data"]["fun"] == function]

    def await_returns(self, function, count=1, timeout=30):
        def enough():
            return found if len(found := self.returns(function)) >= count else None

        return until(enough, timeout, step=0.05 if count < 500 else 0.5)

    def logs(self):
        nodes = (self.master, *self.minions.values())
        return "".join(f"--- {node.name}\n{node.log()[-20000:]}" for node in nodes)
