"""SSH stand-ins for four vendors' command lines. Each refuses what its mode does not take."""

import contextlib
import copy
import difflib
import io
import re
import socket
import threading
from contextlib import ExitStack

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

PASSWORD = "login-for-tests"
ENABLE = "enable-for-tests"
SECRET = "c0mmunity-of-the-lab"
#: A change that brings this address ends every login and lets no new one in.
FATAL = "192.0.2.66"
#: This one spares the logins that are open.
LOCKING = "192.0.2.67"
V4 = r"\d+\.\d+\.\d+\.\d+"
V6 = r"[0-9a-fA-F:]+/\d+"


def new_key():
    """The private key, and the public one as `known_hosts` has it."""
    key, forms = Ed25519PrivateKey.generate(), serialization
    private = key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
    )
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    return private.decode(), public.decode()


class _SshServer(paramiko.ServerInterface):
    def __init__(self, during_login):
        self._during_login = during_login

    def check_auth_password(self, username, password):
        self._during_login()
        right = (username, password) == ("sentinel", PASSWORD)
        return paramiko.AUTH_SUCCESSFUL if right else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_pty_request(self, *details):
        return True

    def check_channel_shell_request(self, channel):
        return True


class Login:
    mode = "exec"
    section = candidate = None


class Switch:
    """`running` maps each top line of the configuration to the lines under it."""

    complaint = "% Invalid input detected at '^' marker."
    #: The next line that matches this ends its login, and is not carried out.
    cut_at = None
    #: So many of the next connections are closed at once.
    connections_to_drop = 0
    first_mode = "exec"
    holder = None

    def __init__(self):
        self.running = copy.deepcopy(self.initial)
        self.startup = copy.deepcopy(self.initial)
        #: What the timer would go back to.
        self.pending = None
        self.kept, self.heard, self.refused, self._links = {}, [], [], []
        private, self.public = new_key()
        self._key = paramiko.Ed25519Key.from_private_key(io.StringIO(private))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def during_login(self):
        """A test replaces this, to act before the password is answered."""

    def text(self, config=None):
        items = (self.running if config is None else config).items()
        return "\n".join(line for top, rest in items for line in (top, *(f" {r}" for r in rest)))

    def run_out_timer(self):
        assert self.pending is not None
        self.running, self.pending = self.pending, None

    def hang_up(self):
        for link in self._links:
            link.close()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if FATAL in self.text() or LOCKING in self.text() or self.connections_to_drop:
                    self.connections_to_drop = max(0, self.connections_to_drop - 1)
                    client.close()
                else:
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        self._links.append(link := paramiko.Transport(client))
        link.add_server_key(self._key)
        login = Login()
        with (
            contextlib.suppress(OSError, EOFError, paramiko.SSHException),
            link,
            ExitStack() as end,
        ):
            end.callback(self._unlock, login)
            link.start_server(server=_SshServer(self.during_login))
            if not (channel := link.accept(20)):
                return
            login.mode = self.first_mode
            channel.sendall(f"\r\n{self.prompt(login)}".replace("\n", "\r\n"))
            for typed in channel.makefile("r"):
                if self.cut_at and re.fullmatch(self.cut_at, typed.strip()):
                    self.cut_at = None
                    return
                echo = "" if login.mode == "password" else typed.rstrip("\r\n")
                answer = self._answer(login, typed.strip()) if typed.strip() else None
                if FATAL in self.text():
                    return
                lines = (echo, *filter(None, [answer]), self.prompt(login))
                channel.sendall("\n".join(lines).replace("\n", "\r\n"))

    def _unlock(self, login):
        if self.holder is login:
            self.holder = None

    def _answer(self, login, line):
        self.heard.append(line)
        for mode, pattern, act in self.commands():
            if re.fullmatch(mode, login.mode) and (match := re.fullmatch(pattern, line)):
                return act if isinstance(act, str) else act(login, *match.groups())
        self.refused.append(line)
        return f"        ^\n{self.complaint}"

    def _diff(self, config):
        old, new = self.text().split("\n"), self.text(config).split("\n")
        return "\n".join(difflib.unified_diff(old, new, lineterm="", n=1))


class _CiscoLike(Switch):
    route = rf"ip route {V4}/\d+ (?:Null0|{V4})|ipv6 route {V6} Null0"
    save = "write memory"
    initial = {
        "hostname edge": [],
        f"snmp-server community {SECRET} ro": [],
        "interface Ethernet1": ["ip address 198.51.100.1/24"],
        "ip route 0.0.0.0/0 198.51.100.254": [],
        "ip route 203.0.113.9/32 198.51.100.7": [],
    }

    def prompt(self, login):
        return "edge" + {"exec": "#", "config": "(config)#", "if": "(config-if)#"}[login.mode]

    def commands(self):
        yield "exec", "show version", self.version
        yield "exec", "show running-config(?: all)?", lambda _: f"!\n{self.text()}\n!\nend"
        yield "exec", "show startup-config", lambda _: f"!\n{self.text(self.startup)}\n!\nend"
        yield "exec", r"show running-config \| include (\w+)", self._include
        yield "exec", rf"show ip route {V4}", "Routing entry"
        yield "exec", self.save, self._save
        yield "config|if", "end", lambda login: setattr(login, "mode", "exec")
        yield "config", "exit", lambda login: setattr(login, "mode", "exec")
        yield "if", "exit", lambda login: setattr(login, "mode", "config")
        yield "config", r"(interface Ethernet\d)", self._enter
        yield "if", r"(description .+)", self._describe
        settings = rf"{self.route}|ntp server {V4}|snmp-server community \S+ ro"
        yield "config", rf"(no )?({settings})", self._set
        yield from self.own()

    def _target(self, login):
        return self.running if login.candidate is None else login.candidate

    def _include(self, login, word):
        return "\n".join(line for line in self.text().split("\n") if word in line)

    def _save(self, login):
        self.startup = copy.deepcopy(self.running)
        return "[OK]"

    def _enter(self, login, line):
        login.mode, login.section = "if", self._target(login).setdefault(line, [])

    def _describe(self, login, line):
        login.section[:] = [line, *(old for old in login.section if "description" not in old)]

    def _set(self, login, no, line):
        if not no:
            self._target(login)[line] = []
        elif self._target(login).pop(line, None) is None:
            return "%No matching route to delete"
        return None


class Ios(_CiscoLike):
    version = (
        "Cisco IOS Software, C2900 Software (C2900-UNIVERSALK9-M), Version 15.7(3)M8, RELEASE\n"
        "Cisco CISCO2911/K9 (revision 1.0) with 483328K/40960K bytes of memory.\n"
        "Processor board ID FTX0000A0AA"
    )
    route = rf"ip route {V4} {V4} (?:Null0|{V4})|ipv6 route {V6} Null0"
    initial = {
        "hostname edge": [],
        f"snmp-server community {SECRET} ro": [],
        "interface Ethernet1": ["ip address 198.51.100.1 255.255.255.0"],
        "ip route 0.0.0.0 0.0.0.0 198.51.100.254": [],
        "ip route 203.0.113.9 255.255.255.255 198.51.100.7": [],
    }
    has_archive = True

    def prompt(self, login):
        return {"user": "edge>", "password": "Password: "}.get(login.mode) or super().prompt(login)

    def _enable(self, login, password):
        login.mode = "exec" if password == ENABLE else "user"

    def _timer(self, login):
        if self.pending is None:
            return "%No Rollback Confirmed Change pending"
        return "Timer type: absolute\nTimer value: 5 min\nUser: sentinel"

    def own(self):
        yield "user|exec", r"terminal (?:width|length) \d+", ""
        yield "user", "enable", lambda login: setattr(login, "mode", "password")
        yield "password", "(.*)", self._enable
        yield "exec", "show archive config rollback timer", self._timer
        yield "exec", r"configure terminal revert timer \d+", self._begin
        yield "exec", "configure (confirm|revert now)", self._finish

    def _set(self, login, no, line):
        return super()._set(login, no, re.sub(V6, lambda found: found[0].upper(), line))

    def _begin(self, login):
        if not self.has_archive:
            return "%Turn config archive on before using Rollback Confirmed Change"
        if self.pending is not None:
            return "%Rollback Confirmed Change is already activated on a config"
        login.mode, self.pending = "config", copy.deepcopy(self.running)
        return "Enter configuration commands, one per line.  End with CNTL/Z."

    def _finish(self, login, how):
        if self.pending is None:
            return "%No Rollback Confirmed Change pending"
        if how != "confirm":
            self.running = self.pending
        self.pending = None
        return None


class Nxos(_CiscoLike):
    version = (
        "Software\n  NXOS: version 9.3(10)\nHardware\n  cisco Nexus9000 C9300v Chassis\n"
        "  Processor Board ID 9AAAAAAAAAA"
    )
    complaint = "% Invalid command at '^' marker."
    save = "copy running-config startup-config"

    def prompt(self, login):
        return f"{super().prompt(login)} "

    def own(self):
        yield "exec", r"terminal (?:width|length) \d+", ""
        yield "exec", "configure terminal", lambda login: setattr(login, "mode", "config")
        yield "exec", r"(|no |rollback running-config )checkpoint ([\w-]{1,80})", self._checkpoint

    def _checkpoint(self, login, verb, name):
        if bool(verb) != (name in self.kept):
            return "ERROR: Checkpoint name is taken or does not exist"
        if not verb:
            self.kept[name] = copy.deepcopy(self.running)
        elif verb == "no ":
            del self.kept[name]
        else:
            self.running = copy.deepcopy(self.kept[name])
        return "Done"


class Eos(_CiscoLike):
    version = "Arista DCS-7050TX-64-R\nSerial number: JPE00000000\nSoftware image version: 4.30.1F"
    complaint = "% Invalid input"

    def prompt(self, login):
        return super().prompt(login).replace("config", "config-s-sentin").replace("if)", "if-Et1)")

    def own(self):
        session = r"configure session ([\w-]+)"
        yield "exec", r"terminal width \d+", "Width set to 511 columns."
        yield "exec", "terminal length 0", "Pagination disabled."
        yield "exec", session, self._begin
        yield "exec", "show configuration sessions detail", self._sessions
        yield (
            "exec",
            r"show session-config named (\S+) diffs",
            lambda _, n: self._diff(self.kept[n]),
        )
        yield "exec", rf"{session} (commit timer \d\d:[0-5]\d:[0-5]\d|commit|abort)", self._finish

    def run_out_timer(self):
        self.kept = {name: each for name, each in self.kept.items() if each is not self.running}
        super().run_out_timer()

    def _sessions(self, login):
        rows = (
            f"  {name}  pending{'CommitTimer' * (each is self.running)}"
            for name, each in self.kept.items()
        )
        return "\n".join(("Maximum number of pending sessions: 5", "  Name  State", *rows))

    def _begin(self, login, name):
        login.mode, login.candidate = (
            "config",
            self.kept.setdefault(name, copy.deepcopy(self.running)),
        )

    def _finish(self, login, name, how):
        if name not in self.kept or ("timer" in how and self.pending is not None):
            return "% Cannot modify this session"
        if "timer" in how:
            self.pending, self.running = self.running, self.kept[name]
            return None
        candidate = self.kept.pop(name)
        if how == "commit":
            self.running, self.pending = candidate, None
        elif candidate is self.running:
            self.run_out_timer()
        return None


class Junos(Switch):
    complaint = "syntax error."
    initial = {
        "set system host-name edge": [],
        f"set snmp community {SECRET} authorization read-only": [],
        "set interfaces ge-0/0/0 unit 0 family inet address 198.51.100.1/24": [],
        "set routing-options static route 0.0.0.0/0 next-hop 198.51.100.254": [],
        "set routing-options static route 203.0.113.9/32 next-hop 198.51.100.7": [],
    }
    previous = None

    def prompt(self, login):
        return "\nsentinel@edge> " if login.mode == "exec" else "\n[edit]\nsentinel@edge# "

    def commands(self):
        route = rf"routing-options (?:static route {V4}/\d+|rib inet6.0 static route {V6})"
        settings = (
            rf"{route} (?:discard|next-hop {V4})|system ntp server {V4}"
            r"|snmp community \S+ authorization read-only|interfaces \S+ description \S+"
        )
        yield "exec", "set cli screen-width 511", "Screen width set to 511"
        yield "exec", "set cli complete-on-space off", "Disabling complete-on-space"
        yield "exec", "set cli screen-length 0", "Screen length set to 0"
        yield "exec", "show version", "Hostname: edge\nModel: mx204\nJunos: 22.4R3.25"
        yield "exec", rf"show route {V4}", "Routing entry"
        yield "exec", r"show configuration (|routing-options )\| display set", self._show
        yield "exec", "show system commit", self._commits
        yield "exec", "configure exclusive", self._begin
        yield (
            "edit",
            rf"(set (?:{settings}))",
            lambda login, line: login.candidate.update({line: []}),
        )
        yield "edit", rf"delete ({route})", self._delete
        yield "edit", r"show \| compare", lambda login: self._diff(login.candidate)
        yield "edit", r"commit( confirmed \d+)?", self._commit
        yield "edit", "rollback ([01])", self._rollback
        yield "edit", "exit configuration-mode", self._leave

    def _commits(self, login):
        first = "0   2026-01-02 03:04:05 UTC by sentinel via cli"
        waiting = " commit confirmed, rollback in 5mins\n    rollback pending"
        older = (
            "1   2026-01-01 03:04:05 UTC by sentinel via cli commit confirmed, rollback in 5mins"
        )
        return f"{first}{waiting * (self.pending is not None)}\n{older}"

    def _show(self, login, part):
        return "\n".join(line for line in self.running if line.startswith(f"set {part}"))

    def _begin(self, login):
        if self.holder:
            return "error: configuration database locked by:\n  sentinel terminal p0"
        self.holder, login.mode, login.candidate = login, "edit", dict(self.running)
        return "warning: uncommitted changes will be discarded on exit\nEntering configuration mode"

    def _delete(self, login, path):
        login.candidate = {k: [] for k in login.candidate if not k.startswith(f"set {path} ")}

    def _commit(self, login, timed):
        self.pending = self.running if timed else None
        self.previous, self.running = self.running, dict(login.candidate)
        self.startup = self.running
        return "commit complete"

    def _rollback(self, login, steps):
        login.candidate = dict(self.previous if steps == "1" else self.running)
        return "load complete"

    def _leave(self, login):
        if login.candidate != self.running:
            return "Discard uncommitted changes? [yes,no] (yes)"
        self.holder, login.mode = None, "exec"
        return "Exiting configuration mode"


VENDORS = {"ios": Ios, "nxos": Nxos, "eos": Eos, "junos": Junos}
