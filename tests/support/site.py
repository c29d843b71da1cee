"""A master and its minions, run as users run them: from files and the command line."""

import json
import os
import shutil
import signal
import subprocess
import textwrap
from contextlib import suppress
from functools import cache, partial

import psutil
import yaml

from sentinel.bus.control_socket import ask
from sentinel.bus.keys import MasterKeys, fingerprint
from sentinel.core.config.loader import load_master
from sentinel.model.errors import SentinelError
from sentinel.reactor.event_checks import fields_of

from support.fork_server import kind_of
from support.waiting import until

#: The fork servers that the running test may use, by kind. If empty, each start is a new Python.
fork_servers = {}


def write(path, text):
    """Writes the text without its common indentation, making folders as needed. Returns
    the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def append(path, *lines):
    """Adds lines to a file, as a program adds them to its log."""
    with path.open("ab") as file:
        file.write(b"".join(os.fsencode(line) + b"\n" for line in lines))


def failed_login(address, port=4022, user="root"):
    """Returns the line that sshd logs for a wrong password."""
    return f"Failed password for {user} from {address} port {port} ssh2"


def sentinel(*args, status=0, machine=None, stdin=b"", program="sentinel", env=None):
    """Runs a `sentinel` command, and returns the `CompletedProcess` with its output as text.

    The command must print no traceback, and must exit with `status` unless that is None.
    """
    argv = [program, *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]
    can_fork = fork_servers and not (machine and machine.own_pids)
    if can_fork and program == "sentinel" and env is None and not stdin:
        done = fork_servers[kind_of(argv[1:])].run(argv[1:], machine, timeout=120)
    else:
        options = {"input": stdin, "capture_output": True, "timeout": 120, "env": env}
        if machine:
            done = machine.run(*argv, check=False, text=False, **options)
        else:
            done = subprocess.run(argv, check=False, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), (
        f"{args}: {done.returncode} {done.stdout}{done.stderr}"
    )
    return done


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def owners(site):
    """Returns, for each master's name, whether it leads. Returns False while the master
    restarts."""
    try:
        return site.is_up() and {m["name"]: m["owner"] for m in site.ask("status")[0]["masters"]}
    except SentinelError:
        return False


class Node:
    """One master or minion: its configuration folder, its process and its log."""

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
        """Adds settings to its configuration file."""
        self.settings |= settings
        write(self.folder / self.role, yaml.safe_dump(self.settings))

    def start(self, *flags, prefix=()):
        """Starts the daemon and does not wait. `prefix` is a command to run it under, like env."""
        args = (self.role, "-c", self.folder, *flags)
        if fork_servers and not prefix and not self.machine.own_pids:
            return self.fork(fork_servers[self.role], args)
        with self.log_file.open("ab") as log:
            self.process = self.machine.start(*prefix, "sentinel", *args, stdout=log, stderr=log)
        return self

    def fork(self, server, args):
        with self.log_file.open("ab") as log, open(os.devnull) as no_input:
            streams = (no_input.fileno(), log.fileno(), log.fileno())
            self.process = server.start(args, self.machine, streams)
        self.machine.adopt(self.process)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def kill_with_children(self):
        """As in a power cut, the daemon does not see its children end."""
        children = psutil.Process(self.process.pid).children(recursive=True)
        self.pause()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.kill()

    def pause(self):
        """Returns once SIGSTOP has stopped every thread, which takes a moment on a busy machine."""
        self.process.send_signal(signal.SIGSTOP)
        process = psutil.Process(self.process.pid)

        def is_stopped():
            with suppress(psutil.NoSuchProcess):  # A thread has just ended.
                states = {psutil.Process(thread.id).status() for thread in process.threads()}
                return states <= {psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE}

        until(is_stopped, step=0.002)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        """Sends SIGTERM, and checks that the daemon exits cleanly."""
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(20) == 0

    def log(self):
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def cli(self, *args, **options):
        """Runs a `sentinel` command with this node's configuration."""
        return sentinel("-c", self.folder, *args, machine=self.machine, **options)

    def json(self, *args, **options):
        """Like `cli`, but returns the parsed output of `--out=json`."""
        return json.loads(self.cli("--out=json", *args, **options).stdout)


class Site:
    """A master and its minions, with their folders under `root`."""

    def __init__(self, machine, root, master="master"):
        self.machine, self.root = machine, root
        self.master = Node(machine, root / master, "master", {})
        self.minions = {}
        self.cli, self.json = self.master.cli, self.master.json
        self._paths = load_master(self.master.folder).paths

    def ask(self, operation, **arguments):
        """Calls an operation on the master's control socket, and returns the list of replies."""
        return list(ask(self._paths, operation, **arguments))

    def is_up(self):
        assert self.master.process.poll() is None, self.master.log()
        try:
            return self.ask("key.list")
        except SentinelError:
            return False

    def start_master(self, *flags, **settings):
        """Starts the master with these further settings, and waits until it answers."""
        self.master.configure(**settings)
        self.master.start(*flags)
        until(self.is_up)
        return self

    def twin(self, name, **settings):
        """Returns a `Site` for a further master, which has this one's keys, settings and files."""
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
        """Writes a rule file for the master."""
        return write(self.master.folder / "reactor.d" / file, text)

    def new_minion(self, name, machine=None, folder=None, **settings):
        """Configures a minion, and does not start it."""
        quick = {"id": name, "acceptance_wait_time": 0.1, "reconnect_max": 0.5}
        if machine not in (None, self.machine):
            quick["master_finger"] = fingerprint(MasterKeys(self.master.keys).identity)
        node = Node(
            machine or self.machine, self.root / (folder or name), "minion", quick | settings
        )
        self.minions[folder or name] = node
        return node

    def minion(self, name="web1", **options):
        """Starts a minion, accepts its key, and waits until it answers."""
        node = self.new_minion(name, **options).start()
        self.accept(name)
        return node

    def list_keys(self, pattern="*"):
        return self.ask("key.list", pattern=pattern)[0]["keys"]

    def accept_keys(self, pattern):
        fingerprints = [key["fingerprint"] for key in until(lambda: self.list_keys(pattern))]
        self.ask("key.change", act="accept", fingerprints=fingerprints)

    def accept(self, name):
        """Accepts the key of a minion that has been started, and waits until it answers."""
        self.accept_keys(name)
        self.await_minion(name)

    def run(self, target, function, *words, **options):
        """Runs a function on minions as `sentinel exec` does. Returns the replies by minion."""
        asked = {"client": "local", "function": function, "words": words, "target": target}
        return {reply["minion"]: reply for reply in self.ask("job.run", **asked, **options)[1:]}

    def await_minion(self, name):
        until(lambda: any(key["state"] == "accepted" for key in self.list_keys(name)))
        until(lambda: self.run(name, "test.ping", timeout=2)[name]["status"] == "ok", step=0.1)

    def fire(self, tag, data=None):
        """Adds an event to the master's log, and returns its id."""
        return self.ask("event.fire", events=[(tag, data or {})])[0][0]

    def events(self, pattern="*", since=None):
        """Returns the stored events whose tags match; all, or those after the one with this id."""
        pages = self.ask("event.listen", pattern=pattern, since=since, follow=False)
        declared = cache(partial(fields_of, beacons={}))
        events = [event for page in pages for event in page["events"]]
        for event in (each for each in events if each["origin"] in self.minions):
            # So a beacon's declared fields cannot fall behind what it sends.
            if (fields := declared(event["tag"])) is not None:
                assert event["data"].keys() <= fields, event
        return events

    def await_events(self, pattern, count=1, timeout=30):
        """Waits until at least `count` events match, and returns them all."""

        def enough():
            return events if len(events := self.events(pattern)) >= count else None

        return until(enough, timeout, step=None if count < 500 else 0.4)

    def returns(self, function):
        """Returns what minions have answered so far to jobs of this function."""
        events = self.events("sentinel/job/*/ret/*")
        return [event["data"] for event in events if event["data"]["fun"] == function]

    def await_returns(self, function, count=1, timeout=30):
        def enough():
            return found if len(found := self.returns(function)) >= count else None

        return until(enough, timeout, step=None if count < 500 else 0.5)

    def logs(self):
        nodes = (self.master, *self.minions.values())
        return "".join(f"--- {node.name}\n{node.log()[-20000:]}" for node in nodes)
