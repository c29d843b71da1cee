"""`sentinel ssh` and the ssh proxy, against real sshd hosts."""

import contextlib
import functools
import glob
import http.server
import json
import os
import pwd
import signal
import subprocess
import threading

import pytest

from sentinel.core.config.loader import load_master
from sentinel.host.proxies.types import ssh
from sentinel.model.errors import Refused

from support.site import Site, write
from support.ssh_hosts import PASSWORD, SshHost, roster
from support.waiting import until

STATE = """
    ops: {group.present: [{gid: 4300}]}
    deploy:
      user.present: [{uid: 4301}, {groups: [ops]}, {shell: /bin/sh}, {require: [{group: ops}]}]
    key:
      ssh_auth.present: [{user: deploy}, {source: 'salt://site/key.pub'}]
    /srv/app/app.conf:
      file.managed:
        - source: salt://site/app.conf
        - template: jinja
        - makedirs: true
        - user: deploy
        - mode: '0640'
        - check_cmd: grep -q port
    /srv/app/tree: {file.recurse: [{source: 'salt://site/tree'}, {clean: true}]}
    /srv/app/current: {file.symlink: [{target: /srv/app/tree}]}
    /srv/app/café: {file.append: [{text: [one, twö]}]}
    /etc/hosts: {file.replace: [{pattern: '^127'}, {repl: '# ours\\n127'}, {backup: false},
                                {unless: grep -q ours /etc/hosts}]}
    /srv/old: {file.absent: []}
    nightly: {cron.present: [{user: deploy}, {hour: 3}]}
    reload:
      cmd.run: [{name: 'id; pwd; umask'}, {runas: deploy}, {umask: '027'},
                {onchanges: [{file: /srv/app/app.conf}]}]
    script: {cmd.script: [{source: 'salt://site/run.sh'}, {creates: /srv/app/ran}]}
    fails: {cmd.run: [{name: 'echo no >&2; exit 3'}]}
    nowhere: {file.managed: [{name: /srv/no/such/file}, {contents: x}]}
"""
LISTING = (
    "find /srv/app /home/deploy/.ssh -printf '%p %y %m %u %g %l\\n' | sort; id deploy;"
    "find /srv/app /home/deploy/.ssh /etc/hosts -type f | sort | xargs md5sum; ls /srv"
)


def comparable(report):
    """Without times and process ids."""
    return {
        key: (each["result"], each["comment"], {**each["changes"], "pid": None})
        for key, each in report.items()
    }


def leftovers(host):
    found = host.machine.sh("find /run/layers /dev/shm -path '*/upper/*' -o -path '/dev/shm/*'")
    return [path for path in found.splitlines() if "sentinel" in path]


def processes(machine):
    own, found = os.readlink(f"/proc/{machine.pid}/ns/net"), {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline") as file:
            if os.readlink(f"/proc/{pid}/ns/net") == own:
                found[int(pid)] = file.read().replace("\0", " ")
    return found


def test_a_state_gives_the_same_result_by_ssh_as_by_a_minion(machine, new_machine, tmp_path):
    site = Site(machine.throwaway_root(), tmp_path)
    # The oldest Python that is promised, if this machine has it.
    oldest = "".join(f"{each}:" for each in glob.glob(os.path.expanduser("~/.pyenv/*/3.6*/bin")))
    web = SshHost(new_machine(), tmp_path / "keys", f"SetEnv PATH={oldest}/usr/sbin:/usr/bin\n")
    twin = SshHost(new_machine(), tmp_path / "keys")
    for number, host in enumerate((web, twin)):
        machine.wire(host.machine, [f"10.0.{number}.1/24"], [f"10.0.{number}.2/24"])
        host.machine.sh("mkdir -p /srv/old/deep")
    files, grains = site.master.folder / "states/site", {"grains": {"role": "shop"}}
    write(files / "init.sls", STATE)
    write(files / "app.conf", "port={{ pillar.port }} {{ grains.os }} {{ grains.role }}\n")
    write(files / "key.pub", web.priv.with_suffix(".pub").read_text())
    write(files / "run.sh", "#!/bin/sh\necho ran | tee /srv/app/ran\n")
    write(files / "tree/sub/big", "").write_bytes(os.urandom(2 << 20))
    write(site.master.folder / "pillar/top.sls", "base: {'G@role:shop': [shop]}")
    write(site.master.folder / "pillar/shop.sls", "port: 8080")
    roster(site, web={"host": "10.0.0.2", "priv": str(web.priv), "minion_opts": grains})
    site.start_master(interface="0.0.0.0", proxies={"fleet": {"type": "ssh"}})
    site.minion("twin", machine=twin.machine, master="10.0.1.1", **grains)
    untouched = machine.written()

    unknown = site.json("ssh", "web", "test.ping", status=4)["web"]
    assert "is not known" in unknown and web.fingerprint in unknown
    site.cli("ssh", "web", "ssh.accept_host_key", twin.fingerprint, status=4)
    site.cli("ssh", "web", "ssh.accept_host_key", web.fingerprint)

    def by_ssh(*words):
        asked = {"target": "web", "function": words[0], "words": words[1:]}
        return site.ask("ssh.run", **asked)[1]["return"]

    for words in (["test=True"], [], []):
        theirs = site.run("twin", "state.apply", "site", *words)["twin"]["return"]
        assert comparable(by_ssh("state.apply", "site", *words)) == comparable(theirs)
    assert [each["__id__"] for each in theirs.values() if not each["result"]] == [
        "fails",
        "nowhere",
    ], theirs
    assert web.machine.sh(LISTING) == twin.machine.sh(LISTING)
    assert web.machine.sh("cat /srv/app/app.conf").split()[::2] == ["port=8080", "shop"]
    ours, theirs = by_ssh("grains.items"), site.run("twin", "grains.items")["twin"]["return"]
    assert ours.keys() - theirs.keys() == {"proxytype"} and "10.0.0.2" in ours["ipv4"]
    assert not oldest or ours["pythonversion"][:2] == [3, 6]
    own = ("id", "ip", "hwaddr", "python", "path", "systempath", "shell")
    assert not [key for key in theirs if ours[key] != theirs[key] and not key.startswith(own)]

    as_a_proxy_it_serves_rules_and_holds_leases(site, web, twin.machine)
    assert not leftovers(web)
    assert machine.written() == untouched and not machine.ruleset()
    assert "deploy" not in {each.pw_name for each in pwd.getpwall()}
    trail = site.cli("--out=json", "audit", "list").stdout
    assert "ssh.accept_host_key" in trail and "action.ended" in trail

    web.new_key()
    for command in (("ssh", "web", "-r", "touch /srv/x"), ("exec", "web", "file.touch", "/srv/x")):
        changed = site.json(*command, status=4)["web"]
        assert "has changed" in changed and "ssh.accept_host_key" in changed
    assert not web.machine.path("/srv/x").exists()
    assert by_ssh("ssh.accept_host_key", web.fingerprint) is by_ssh("test.ping") is True
    assert len((site.master.keys / "ssh/known_hosts").read_text().splitlines()) == 1
    assert "Traceback" not in site.logs()


def as_a_proxy_it_serves_rules_and_holds_leases(site, web, attacker):
    def run(*words):
        return site.run("web", *words)["web"]

    assert run("saltutil.refresh_grains")["status"] == "ok"
    assert site.run("role:shop", "test.ping", target_type="grain").keys() == {"web", "twin"}
    again = run("state.apply", "site")["return"].values()
    assert [each["__id__"] for each in again if each["changes"]] == ["fails"]
    for words in (["ps.pkill", "no-such"], ["network.ip_addrs"], ["contain.isolate"]):
        assert run(*words)["status"] == "refused"
    assert "own address" in run("firewall.block", "10.0.0.2")["return"]
    assert run("firewall.block", "10.0.0.1")["status"] == "refused"

    attacker.wire(web.machine, ["10.0.2.9/24"], ["10.0.2.2/24"])
    site.rule("""
        name: block
        match: attack
        do: {block: {local.firewall.block: [{tgt: web}, {args: {address: "{{ data.address }}"}}]}}
    """)
    until(lambda: "block" in json.dumps(site.ask("rule.list")))
    site.fire("attack", {"address": "10.0.2.9"})
    (lease,) = until(lambda: run("lease.list")["return"])
    until(lambda: "10.0.2.9" in web.machine.ruleset())
    assert not attacker.reaches("10.0.2.2", 22)
    assert run("lease.release", lease["id"])["status"] == "ok"
    assert attacker.reaches("10.0.2.2", 22) and not web.machine.ruleset()

    assert run("firewall.block", "10.0.2.9", "duration=1s")["status"] == "ok"
    site.await_events("sentinel/lease/*/ended", 2)
    assert not web.machine.ruleset()

    jid = site.json("exec", "--async", "web", "cmd.run", "sleep 601")["jid"]
    until(lambda: "sleep 601 " in processes(web.machine).values())
    run("saltutil.kill_job", jid)
    assert site.await_returns("cmd.run")[0]["status"] == "interrupted"
    until(lambda: not [each for each in processes(web.machine).values() if "python" in each])
    assert "sleep 601 " not in processes(web.machine).values()


def test_with_no_master_through_a_jump_host_with_sudo(machine, new_machine, tmp_path, cleanup):
    site = Site(machine, tmp_path)
    bare = "Port 23\nMatch LocalPort 23\nSetEnv PATH=/run/bare\n"
    gate, db = (
        SshHost(new_machine(), tmp_path / "keys", bare),
        SshHost(new_machine(), tmp_path / "keys"),
    )
    gate.machine.sh("mkdir /run/bare; ln -s /bin/sh /run/bare")
    gate.machine.run("chpasswd", "-c", "SHA512", input="ann:for the gate\n")
    machine.wire(gate.machine, ["10.0.0.1/24"], ["10.0.0.2/24"])
    gate.machine.wire(db.machine, ["10.0.1.1/24"], ["10.0.1.2/24"])
    secret = {"file": str(write(tmp_path / "password", PASSWORD))}
    behind = {"host": "10.0.1.2", "ssh_options": ["ProxyJump=gate"]}
    roster(
        site,
        gate={"host": "10.0.0.2", "user": "ann", "passwd": "for the gate"},
        bare={"host": "10.0.0.2", "port": 23, "priv": str(gate.priv)},
        db={**behind, "user": "ann", "passwd": secret, "sudo": True},
        root={**behind, "priv": str(db.priv), "ssh_options": ["ProxyJump=root@10.0.0.2:22"]},
    )
    assert "key of gate is not known" in site.json("ssh", "db", "test.ping", status=4)["db"]
    gate.add_to_known_hosts(site)
    site.cli("ssh", "db", "ssh.accept_host_key", db.fingerprint)

    # Each waits for all the others, so they must run at once.
    meet = "touch /run/meet/$$; until [ $(ls /run/meet | wc -l) = 3 ]; do sleep .05; done; id -un"
    for host in (gate, db):
        (folder := tmp_path / "meet").mkdir(exist_ok=True)
        folder.chmod(0o777)
        host.machine.sh(f"mkdir /run/meet; mount --bind {folder} /run/meet")
    said = site.json("ssh", "*", "cmd.run", meet, "timeout=20", "--static", status=1)
    assert "has no Python" in said.pop("bare")
    assert said == {"gate": "ann", "db": "root", "root": "root"}
    raw = site.json("ssh", "bare", "-r", "echo a=$PATH; exit 7", status=1)["bare"]
    assert raw == {"retcode": 7, "stdout": "a=/run/bare\n", "stderr": ""}

    hosts = {
        each.id: each for each in ssh.proxies("", ssh.Settings(), load_master(site.master.folder))
    }
    with pytest.raises(Refused, match="the address that SSH comes from"):
        hosts["root"].containment_actions(lambda _: None)["firewall"].check_allowed("10.0.1.1")

    wrong = {**behind, "user": "ann", "passwd": "wrong"}
    jump = f"ssh -F none -oUserKnownHostsFile={site.master.keys}/ssh/known_hosts -i {gate.priv}"
    other = {
        "gate": {"host": "10.0.0.2", "priv": str(gate.priv)},
        "denied": wrong,
        "locked": {**behind, "priv": "locked", "priv_passwd": "open up"},
        "sudo": {**wrong, "priv": str(db.priv), "sudo": True},
        "piped": {"host": "10.0.1.2", "priv": str(db.priv)}
        | {"ssh_options": [f'ProxyCommand="{jump} -W %h:%p 10.0.0.2"']},
    }
    db.machine.sh("cp /run/keys/root /run/keys/ann; sed -i s/pam_unix.so/'& nodelay'/ /etc/pam.d/*")
    machine.sh(f"cd {tmp_path}; cp {db.priv} locked; ssh-keygen -p -a 1 -N 'open up' -f locked")
    file = write(tmp_path / "other", json.dumps(other))
    said = site.json("ssh", "*", "test.ping", "-s", "--roster-file", file, status=4)
    assert "Permission denied" in said["denied"] and "sudo did not take" in said["sudo"]
    assert said["piped"] is said["locked"] is True

    # Only the host can reach its own loopback.
    write(tmp_path / "www/file", "from the host's side")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "www")
    with db.machine.inside():
        server = cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", 80), handler))
    threading.Thread(target=server.handle_request, daemon=True).start()
    site.cli("ssh", "db", "cp.get_url", "http://127.0.0.1/file", "/srv/got")
    assert db.machine.sh("cat /srv/got") == "from the host's side"

    write(site.master.folder / "states/wait.sh", "#!/bin/sh\nsleep 602\n")
    write(site.master.folder / "states/wait.sls", """
        /srv/checked: {file.managed: [{contents: x}, {check_cmd: 'sleep 602 #'}]}
    """)  # fmt: skip
    for words, how in (
        (["cmd.script", "salt://wait.sh"], signal.SIGKILL),
        (["state.apply", "wait"], signal.SIGINT),
    ):
        argv = ("sentinel", "-c", site.master.folder, "ssh", "db", *words)
        command = machine.start(*argv, stdout=subprocess.DEVNULL)
        until(lambda: "sleep 602 " in processes(db.machine).values())
        assert leftovers(db)
        assert PASSWORD[:13] not in str([processes(machine), processes(db.machine)])
        command.send_signal(how)
        command.wait(20)
        until(lambda: not leftovers(db) and "sleep 602" not in str(processes(db.machine)))

    trail = site.cli("--out=json", "audit", "list").stdout
    assert "ssh.raw" in trail and "interrupted" in trail
    stored = (path for path in (site.master.folder / "data").rglob("*") if path.is_file())
    assert not [path for path in stored if PASSWORD.encode() in path.read_bytes()]


def test_it_enrols_a_minion_with_a_token_that_is_never_shown(machine, new_machine, tmp_path):
    site = Site(machine, tmp_path)
    program = os.path.dirname(subprocess.getoutput("command -v sentinel"))
    web = SshHost(new_machine(), tmp_path / "keys", "SetEnv PATH=/usr/sbin:/usr/bin\n")
    machine.wire(web.machine, ["10.0.0.1/24"], ["10.0.0.2/24"])
    web.add_to_known_hosts(site)
    roster(site, web={"host": "10.0.0.2", "priv": str(web.priv)})
    site.start_master(interface="0.0.0.0")
    # The real package takes minutes to build. This one brings the code under test.
    tree, path = tmp_path / "deb", os.environ.get("PYTHONPATH", "")
    fields = "Package: trial\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: trial\n"
    write(tree / "DEBIAN/control", fields)
    launcher = f'#!/bin/sh\nPYTHONPATH={path} exec {program}/sentinel "$@"\n'
    write(tree / "usr/bin/sentinel", launcher).chmod(0o755)
    write(tree / "usr/lib/systemd/system/sentinel-minion.service", "[Install]\nWantedBy=a.target\n")
    machine.run("dpkg-deb", "--build", tree, package := tmp_path / "trial.deb")
    web.machine.sh("cd /var/lib; mount -t tmpfs none apt/lists; : > dpkg/status")
    web.machine.sh("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*")

    failed = site.json("ssh", "web", "--enrol", "10.0.0.1", status=1)["web"]
    assert "is not installed" in failed and not site.ask("key.invitations")
    write(site.master.folder / "states/trial.deb", "").write_bytes(package.read_bytes())
    sources = "sources=[{trial: 'salt://trial.deb'}]"
    site.cli("ssh", "web", "state.single", "pkg.installed", "trial", sources)
    assert site.json("ssh", "web", "pkg.purge", "trial")["web"]["trial"]["old"] == "1"
    site.cli("ssh", "web", "--enrol", "10.0.0.1", "--package", package)
    assert not [each for each in leftovers(web) if "/.sentinel-" in each]
    write(
        web.machine.path("/etc/sentinel/beacons.d/zz.yaml"),
        "beacons: {privilege: {enabled: false}}",
    )
    web.machine.start("/usr/bin/sentinel", "minion", stderr=subprocess.DEVNULL)
    site.await_minion("web")
    token = web.machine.sh("grep -o 'enrol_[0-9a-f]\\{48\\}' /etc/sentinel/minion.d/*").strip()
    stored = (path for path in site.master.folder.rglob("*") if path.is_file())
    assert not [path for path in stored if token.encode() in path.read_bytes()]
    assert "already has" in site.json("ssh", "web", "--enrol", "10.0.0.1", status=4)["web"]
