"""The functions of `cmd`. Its states are in file_cases/commands.yaml."""

from pathlib import Path

from support.site import write
from support.waiting import until


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_each_function_returns_its_part_of_the_outcome(host):
    command = "echo out; echo err >&2; exit 3"
    whole = host.call("cmd.run_all", command, status=1)
    assert whole == {"pid": whole["pid"], "retcode": 3, "stdout": "out", "stderr": "err"}
    assert host.call("cmd.run", command, status=1) == "out\nerr"
    assert host.call("cmd.run_stdout", command, ignore_retcode=True) == "out"
    assert host.call("cmd.run_stderr", command, success_retcodes=[3]) == "err"
    assert host.call("cmd.retcode", command, status=1) == 3


def test_a_command_gets_its_folder_environment_and_input(host):
    given = {"cwd": "/srv", "env": {"A": "x y"}, "stdin": "in\nput", "umask": "027"}
    assert host.call("cmd.run", 'pwd; echo "$A"; umask; cat', **given) == "/srv\nx y\n0027\nin\nput"
    assert host.call("cmd.run", "echo '$A' | b", python_shell=False) == "$A | b"


def test_another_user_gets_its_own_groups_and_none_of_the_environment(host, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    host.machine.sh("useradd -m -G bin,daemon guest")
    told = host.call("cmd.run", "id -un; id -Gn; pwd; echo $HOME-$TOKEN", runas="guest")
    assert told == "guest\nguest daemon bin\n/home/guest\n/home/guest-"
    assert host.call("cmd.run", "id -gn", runas="guest", group="bin") == "bin"
    assert "no user" in host.call("cmd.run", "id", runas="stranger", status=2)


def test_a_timeout_ends_the_children_too(host):
    told = host.call("cmd.run", "sleep 600 & echo $! > /srv/pid; wait", timeout=1, status=1)
    assert "timed out after 1s" in told
    until(lambda: has_ended(int(host.machine.path("/srv/pid").read_text())))


def test_a_command_in_the_background_outlives_the_call(host):
    host.machine.sh("mkfifo /srv/go")
    assert host.call("cmd.run", "cat /srv/go > /srv/seen", bg=True) == ""
    host.machine.sh("echo later > /srv/go")
    until(lambda: host.machine.path("/srv/seen").read_text() == "later\n")


def test_large_input_and_output_do_not_block(host):
    told = host.call("cmd.run", "head -c 3000000 /dev/zero | tr '\\0' a; cat", stdin="b" * 100_000)
    assert told == "a" * 2**20 + f"\n[{3_100_000 - 2**20} more bytes cut]"


def test_a_script_is_a_private_copy_that_is_removed(host):
    write(
        host.states / "s.sh", '#!/bin/sh\necho "$0"; stat -c "%U %a" "$0"; echo {{ v }} "$1"; cat'
    )
    options = {"template": "jinja", "context": {"v": 1}, "stdin": "in"}
    for runas, more in (("root", {}), ("daemon", {"runas": "daemon"})):
        done = host.call("cmd.script", "salt://s.sh", "'a b' c", **options, **more)
        path, *rest = done["stdout"].split("\n")
        assert rest == [f"{runas} 700", "1 a b", "in"]
        assert not host.machine.path(path).exists()
