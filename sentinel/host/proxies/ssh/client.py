"""Starts OpenSSH's client, and keeps the hosts' keys."""

import base64
import hashlib
import math
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from sentinel.core.atomic_write import replace_file
from sentinel.core.files import locked
from sentinel.host import processes
from sentinel.host.proxies.ssh.roster import FIXED_OPTIONS, Target
from sentinel.model.errors import Invalid, Refused, SentinelError
from sentinel.model.values import printable, to_bytes
from sentinel.plugin.host import Completed

#: The exit code of the client's own failures.
_FAILED = 255
_UNVERIFIED = "Host key verification failed"
_KEPT_ENVIRONMENT = ("PATH", "HOME", "SSH_AUTH_SOCK", "KRB5CCNAME")


def output_tail(output: str) -> str:
    return printable(" ".join(output[-400:].split()))


def _fingerprint(line: str) -> str:
    digest = hashlib.sha256(base64.b64decode(line.split()[2])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _file_option(path: object) -> str:
    return '"' + str(path).replace("%", "%%") + '"'


class Client:
    """Runs `ssh` for one target, through any jump hosts."""

    def __init__(self, target: Target, known_hosts: Path) -> None:
        self.target = target
        self._known_hosts = known_hosts

    def _argv(
        self, target: Target, overrides: Mapping[str, str], secrets: list[str], *flags: str
    ) -> list[str]:
        """Build the command, and add each hop's secret to `secrets`. The first option wins."""
        entry, hop = target.entry, len(secrets)
        secrets.append("" if overrides else entry.passwd or entry.priv_passwd or "")
        options = [*overrides.items(), *FIXED_OPTIONS.items()]
        options.append(("UserKnownHostsFile", _file_option(self._known_hosts)))
        if target.via:
            jump_argv = self._argv(target.via, {}, secrets, "-W", f"[{entry.host}]:{entry.port}")
            options.append(("ProxyCommand", shlex.join(jump_argv).replace("%", "%%")))
        options += [option for option in entry.ssh_options if option[0] != "proxyjump"]
        if entry.priv:
            options += [("IdentityFile", _file_option(entry.priv)), ("IdentitiesOnly", "yes")]
        if not entry.passwd:
            options.append(("PreferredAuthentications", "publickey"))
        elif not entry.priv:
            options.append(("PreferredAuthentications", "password,keyboard-interactive"))
        options += [
            ("BatchMode", "no" if secrets[hop] else "yes"),
            ("NumberOfPasswordPrompts", "1"),
            ("ConnectTimeout", str(math.ceil(entry.timeout))),
            ("ServerAliveInterval", "15"),
        ]
        return [
            *("env", f"SENTINEL_SSH_HOP={hop}", "ssh", "-F", "/dev/null"),
            *(f"-o{name}={value}" for name, value in options),
            *(*flags, "-p", str(entry.port), "-l", entry.user, "--", entry.host),
        ]

    def start(self, command: str, **overrides: str) -> "subprocess.Popen[bytes]":
        if not shutil.which("ssh"):
            raise Invalid("ssh is not installed", hint="install OpenSSH's client on the master")
        if (priv := self.target.entry.priv) and not os.path.exists(priv):
            raise Invalid(f"{self.target.id}: its priv, {priv}, does not exist")
        secrets: list[str] = []
        argv = self._argv(self.target, overrides, secrets)
        env = {name: os.environ[name] for name in _KEPT_ENVIRONMENT if name in os.environ}
        env |= {f"SENTINEL_SSH_SECRET_{hop}": secret for hop, secret in enumerate(secrets)}
        env |= {"SSH_ASKPASS": str(Path(__file__).with_name("askpass")), "SHELL": "/bin/sh"}
        # Before OpenSSH 8.4, it is DISPLAY that makes the client ask.
        env |= {"SSH_ASKPASS_REQUIRE": "force", "DISPLAY": "none"}
        pipe = subprocess.PIPE
        words: list[str | bytes] = [*argv, to_bytes(command)]
        return subprocess.Popen(
            words, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
        )

    def run(self, command: str, timeout: float, check: Callable[[], None]) -> Completed:
        """Run a command in the login shell. `check` raises if the job has been stopped."""
        process = self.start(command)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(processes.communicate, process, b"", timeout)
            try:
                while not wait([running], 0.2).done:
                    check()
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if (done := running.result()).retcode == _FAILED:
            raise self.failure(done.stderr)
        return done

    def failure(self, stderr: str) -> SentinelError:
        """Explain why a connection failed, from what ssh printed."""
        id, entry, _ = self.target
        if _UNVERIFIED not in stderr:
            return SentinelError(f"ssh to {entry.host}: {output_tail(stderr) or 'it was cut off'}")
        try:
            offered = _fingerprint(self._offered_key())
        except SentinelError as error:
            return error
        problem = "has changed" if "HAS CHANGED" in stderr else "is not known"
        how = f"run `sentinel ssh {id} ssh.accept_host_key FINGERPRINT`"
        return Refused(
            f"the host key of {id or entry.host} {problem}; it offers {offered}",
            hint="compare it with `ssh-keygen -lf` on the host's own /etc/ssh/ssh_host_*_key.pub, "
            + (f"then {how}" if id else "then add this jump host to the roster and accept its key"),
        )

    def _offered_key(self) -> str:
        """Fetch the host's key as a line of known_hosts, without showing it any credential."""
        with tempfile.NamedTemporaryFile("r") as scratch_file:
            probe = self.start(
                "exit",
                StrictHostKeyChecking="accept-new",
                UserKnownHostsFile=_file_option(scratch_file.name),
                GlobalKnownHostsFile="/dev/null",
                HashKnownHosts="no",
                PreferredAuthentications="none",
            )
            stderr = processes.communicate(probe, b"", 2 * self.target.entry.timeout).stderr
            if line := scratch_file.readline():
                return line
        if self.target.via and _UNVERIFIED in stderr:
            raise Client(self.target.via, self._known_hosts).failure(stderr)
        raise SentinelError(f"ssh to {self.target.entry.host}: {output_tail(stderr)}")

    def accept_key(self, fingerprint: str) -> None:
        """Trust the key that the host offers, in place of any that it had."""
        if (offered := _fingerprint(line := self._offered_key())) != fingerprint:
            raise Refused(f"{self.target.id} offers {offered}, not that key; nothing was accepted")
        file = self._known_hosts
        with locked(file.parent), tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "hosts")).write_bytes(file.read_bytes() if file.exists() else b"")
            forget = processes.start(["ssh-keygen", "-f", str(copy), "-R", line.split()[0]])
            if (done := processes.communicate(forget, b"", 30)).retcode:
                raise SentinelError(f"{file}: {output_tail(done.stderr)}")
            kept = copy.read_bytes().splitlines()
            replace_file(file, b"\n".join([*kept, line.encode()]))
