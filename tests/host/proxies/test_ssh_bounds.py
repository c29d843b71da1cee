"""A roster's functions run in the master: its host and its memory must stay safe."""

import ast
import importlib.util
import os
import pwd
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from sentinel.control.access.authorizer import Authorizer
from sentinel.core.config.loader import load_master
from sentinel.host.proxies.ssh.roster import read_roster
from sentinel.host.proxies.ssh.session import agent_source
from sentinel.host.proxies.types import ssh
from sentinel.model.errors import Invalid, Refused, SentinelError
from sentinel.plugin.registry import all_functions

from support.site import Site, write
from support.ssh_hosts import SshHost, roster

_REACHING = re.compile(
    r"open|Path|LocalHost|ctx\.cache_dir|.*\.ctx\.cache_dir|.*\.local_path"
    r"|(socket|subprocess|psutil|pwd|grp|shutil|tempfile|glob|platform|requests|kernel)\..*"
    r"|os\.(?!urandom|strerror|sep|path$|path\.(join|split|splitext|(base|dir)name|(norm|rel)path|"
    r"isabs|commonpath)$).*|web\.(download|client_for)|HttpClient"
)
_THIS_MACHINE = re.compile(
    r"sentinel\.host(?!\.(system|containment|evidence|proxies|running_jobs)\b).+"
    r"|sentinel\.core\.(workers|files|wakeup|allocator|sockets|atomic_write)"
)
#: Each was read, and is behind a test for a distant host.
_REVIEWED = {
    "sentinel.host.system.remote_hosts": {
        "os.geteuid",
        "os.getegid",
        "os.environ",
        "os.environ.get",
    }
    | {"os.defpath", "ctx.cache_dir"},
    "sentinel.host.system.commands": {"tempfile.gettempdir"},
    "sentinel.host.system.packages.actions": {"ctx.cache_dir", "sentinel.core.atomic_write"},
    "sentinel.host.system.sources": {"found.local_path"},
    "sentinel.host.system.file_sources": {"os.access", "os.W_OK", "web.download"}
    | {"tempfile.SpooledTemporaryFile"},
    "sentinel.host.system.web": {"HttpClient"},
}
#: Only some of their functions are offered, so those are looked at one by one.
_MIXED = ("network", "status", "grains")
_FOLLOWED = (
    "sentinel.host.system",
    "sentinel.functions.modules",
    "sentinel.functions.states.library",
)


def _tree(module):
    return ast.parse(Path(importlib.util.find_spec(module).origin).read_text())


def _is_of_this_machine(module):
    return bool(_THIS_MACHINE.fullmatch(module))


def _reaches(tree):
    nodes = [each for each in ast.walk(tree) if isinstance(each, ast.Name | ast.Attribute)]
    found = {
        name for name in map(ast.unparse, nodes) if "(" not in name and _REACHING.fullmatch(name)
    }
    return found | {each for each in _imports(tree) if _is_of_this_machine(each)}


def _imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sentinel."):
            yield node.module
            for name in (f"{node.module}.{each.name}" for each in node.names):
                yield from [name] if name in sys.modules else []


def test_what_is_offered_touches_a_machine_only_through_its_host():
    every = (each for kind in ("local", "state") for each in all_functions(kind))
    offered = [each for each in every if each.safety.runs_for("ssh")]
    assert {"cmd.run", "file.managed", "pkg.installed"} <= {each.name for each in offered}
    found, seen, ahead = {}, set(), []
    for function in offered:
        module = function.run.__module__
        if module.removeprefix("sentinel.functions.modules.") in _MIXED:
            name = function.run.__name__
            (own,) = (each for each in _tree(module).body if getattr(each, "name", "") == name)
            found[function.name] = _reaches(own)
        else:
            ahead.append(module)
    while ahead:
        if (module := ahead.pop()) not in seen:
            seen.add(module)
            found[module] = _reaches(tree := _tree(module)) - _REVIEWED.get(module, set())
            ahead += [each for each in _imports(tree) if each.startswith(_FOLLOWED)]
    assert not {name: uses for name, uses in found.items() if uses}
    assert _reaches(_tree("sentinel.functions.modules.ps")) and _reaches(
        _tree("sentinel.host.system.lockout")
    )


def test_the_agent_is_written_for_the_oldest_python():
    source = agent_source().decode()
    assert source.isascii() and "from sentinel" not in source
    ast.parse(source, feature_version=(3, 6))


#: In place of the agent. The login's port picks how it misbehaves.
_LIAR = """
    import json, os, sys, time
    def say(text): os.write(1, text.encode() + b"\\n")
    how = int(os.environ["SSH_CONNECTION"].split()[3])
    say("sentinel:ready")
    if how == 30: time.sleep(30)
    while how == 31: os.write(1, bytes(1 << 16))
    if how == 32: say('{"value": ' + "[" * 100000)
    if how == 33: say('{"value": {"uid": "root"}}')
    say(json.dumps({"value": {"uid": 0, "gid": 0, "uname": ["a\\nb: c"] * 5, "cpus": 1, "path": "",
        "shell": "", "python": "", "version": [3, 6, 0, "", 0], "peer": ""}}))
    answers = {"open": 1, "next_chunk": "QUFB" * 350000, "peek": "", "exists": False,
               "names_in": ["x"] * 100000, "netlink": "AAAA" * 20 * (how == 34)}
    for line in sys.stdin:
        if line.startswith('["'):
            say(json.dumps({"value": answers.get(json.loads(line)[0])}))
"""


def test_a_host_that_lies_or_floods_only_fails_its_own_job(machine, new_machine, tmp_path, cleanup):
    site, ports = Site(machine, tmp_path), range(30, 36)
    liar = f"ForceCommand exec {sys.executable} -IS {write(tmp_path / 'liar', _LIAR)}\n"
    settings = "".join(f"Port {port}\n" for port in ports)
    settings += "".join(f"Match LocalPort {port}\n{liar}" for port in ports)
    web = SshHost(new_machine(), tmp_path / "keys", settings)
    machine.wire(web.machine, ["10.0.0.1/24"], ["10.0.0.2/24"])
    web.add_to_known_hosts(site)
    common = {"host": "10.0.0.2", "priv": str(web.priv)}
    roster(site, **{f"p{port}": {**common, "port": port} for port in (22, *ports)})
    found = {
        each.id: each for each in ssh.proxies("", ssh.Settings(), load_master(site.master.folder))
    }
    found["p30"].client.target.entry.timeout = 2
    silent = cleanup.enter_context(closing(found["p30"].host()))
    waiting = cleanup.enter_context(ThreadPoolExecutor()).submit(silent.exists, "/")
    with closing(found["p22"].host()) as host:
        assert host.exists("/") and not waiting.done()

    def walk(host):
        while True:
            host.names_in("/")

    for id, act, complaint in (
        ("p31", lambda host: host.exists("/"), "larger than 4 MiB"),
        ("p32", lambda host: host.exists("/"), "not in the agent's protocol"),
        ("p33", lambda host: host.exists("/"), "not in the agent's protocol"),
        ("p34", found["p34"].grains_from, "cannot be read"),
        ("p35", lambda host: host.read("/endless"), "16"),
        ("p35", walk, "more than 128 MiB"),
    ):
        with closing(found[id].host()) as host, pytest.raises(SentinelError, match=complaint):
            act(host)
    assert "no answer within" in str(waiting.exception())
    assert found["p35"].grains()["kernel"] == "a b  c"

    web.machine.sh("echo '{{ 6 * 7 }}' > /srv/theirs")
    said = site.json("ssh", "p22", "cp.get_template", "/srv/theirs", "/srv/out", status=4)
    assert "would come from the host" in said["p22"]
    assert "not for a ssh proxy" in site.json("ssh", "p22", "ps.get_pid_list", status=4)["p22"]


def test_the_gate_judges_it(tmp_path, monkeypatch):
    from sentinel.master.operations import offline

    user = pwd.getpwnam("daemon")
    write(tmp_path / "master", "publisher_acl: {daemon: [test.echo]}")
    # Neither function connects.
    write(tmp_path / "roster", "web: {host: 127.0.0.1, port: 9}")
    monkeypatch.setattr(
        Authorizer, "of_own_process", lambda self: self.of_process(user.pw_uid, os.getpid(), "")
    )

    def perform(operation="ssh.run", **asked):
        return list(
            offline.perform_offline(load_master(tmp_path), operation, target="web", **asked)
        )

    assert perform(function="test.echo", words=["hello"])[1]["return"] == "hello"
    for asked in (
        {"function": "test.true"},
        {"function": "test.echo", "words": ["a"], "roster": str(tmp_path / "roster")},
        {"operation": "ssh.enrol", "master": "127.0.0.1"},
    ):
        with pytest.raises(Refused, match=r"daemon (may not|lacks)"):
            perform(**asked)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("web:\n  host: a\n  tty: true", r":3: web: Salt's tty is not supported"),
        ("web:\n  host: a\n  pasword: x", r":3: web: unknown key 'pasword'"),
        ("web:\n  user: a", "host is missing"),
        ("web:\n  host: -oProxyCommand=x", ":2: web: host"),
        ("web: {host: a, minion_opts: {cachedir: /x}}", "unknown key 'cachedir'"),
        ("web: {host: a, ssh_options: [stricthostkeychecking no]}", "cannot be set"),
        ("web: {host: a, ssh_options: [ProxyJump=web]}", "in a circle"),
        ("web: {host: a, ssh_options: ['ProxyJump=$(x)']}", "neither a roster id"),
        ("a: b\n{% for x in y %}", ":2: a roster cannot hold Jinja"),
        ("../web: a", ":1:"),
    ],
)
def test_a_bad_roster_is_refused_with_its_place(tmp_path, text, complaint):
    with pytest.raises(Invalid, match=complaint):
        read_roster(write(tmp_path / "roster", text))


def test_a_roster_reads_the_same_from_any_editor(tmp_path):
    plain = read_roster(write(tmp_path / "a", "a: b\nweb: {host: a, port: 2222, sudo: true}"))
    (tmp_path / "b").write_bytes(
        b"\xef\xbb\xbfa: b\r\n\r\nweb:\r\n  Host: a\r\n  PORT: '2222'\r\n  sudo: True\r\n"
    )
    assert read_roster(tmp_path / "b") == plain
