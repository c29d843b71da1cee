"""Functions that report on the host, signal its processes or switch it off."""

import os
import signal
from datetime import datetime

from support.state_runs import cat, expect, put, values

RECORDER = '#!/bin/sh\necho "${0##*/}" "$@" >> /run/asked\n'


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return type(value).__name__


def test_the_network_is_reported_as_by_salt(host, new_machine):
    here = ["192.0.2.2/24", "8.1.0.2/16", "2001:db8::2/64"]
    wire = host.machine.wire(new_machine(), here, ["192.0.2.1/24"])
    # Behind that default route, each of Salt's lookups would wait for a name server.
    put(host, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
    host.machine.sh(
        "ip route add default via 192.0.2.1;"
        f"ip neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev {wire}"
    )
    calls = (
        "network.ip_addrs()",
        "network.ip_addrs(include_loopback=True)",
        "network.ip_addrs(cidr='192.0.2.0/24')",
        "network.ip_addrs(type='public')",
        "network.ip_addrs6(cidr='2001:db8::/32')",
        f"network.interface_ip('{wire}')",
        f"network.hw_addr('{wire}')",
        "network.subnets()",
        "network.in_subnet('192.0.2.0/25')",
        "network.in_subnet('10.0.0.0/8')",
        "network.ip_in_subnet('10.1.2.3', '10.0.0.0/8')",
        "network.get_hostname()",
        "network.get_fqdn()",
        "network.default_route('inet')",
        "network.routes('inet')",
    )
    expect(host, *zip(calls, values(host, *calls, salt=True), strict=True))
    with host.machine.listen(8080):
        links, arp, sockets = values(
            host, "network.interfaces()", "network.arp()", "network.netstat()"
        )
    first = {"address": "192.0.2.2", "netmask": "255.255.255.0", "broadcast": "192.0.2.255"}
    assert first | {"label": wire} in links[wire]["inet"]
    assert {"address": "2001:db8::2", "prefixlen": "64", "scope": "global"} in links[wire]["inet6"]
    assert arp["02:00:00:00:00:09"] == "192.0.2.9"
    (listening,) = sockets
    assert (listening["local-address"], listening["state"]) == (":::8080", "LISTEN")
    assert listening["program"].startswith(f"{os.getpid()}/")


def test_status_and_disks_have_salts_shapes(host):
    changing = ("status.uptime()", "status.loadavg()", "status.meminfo()", "status.vmstats()")
    changing += ("disk.usage()", "disk.inodeusage()", "disk.percent()", "disk.percent('/run')")
    steady = ("status.nproc()", "status.version()")
    ours, salts = values(host, *steady, *changing), values(host, *steady, *changing, salt=True)
    assert ours[:2] == salts[:2]
    assert list(map(shape, ours)) == list(map(shape, salts))
    memory, users, now = values(
        host, "ps.virtual_memory()", "ps.get_users()", "system.get_system_date_time()"
    )
    assert memory["total"] == int(ours[4]["MemTotal"]["value"]) * 1024
    assert users == []
    assert datetime.fromisoformat(now) <= datetime.now()


def test_processes_are_found_and_signalled(host, tmp_path):
    # The mark is in no command line but these two, so nothing else can match.
    mark = f"mark-{os.urandom(8).hex()}"
    (program := tmp_path / mark).symlink_to("/bin/sleep")
    one, two = (host.machine.start(program, "600") for _ in range(2))
    found, info, pids, procs = values(
        host,
        f"ps.pgrep('{mark}', full=True)",
        f"ps.proc_info({one.pid})",
        "ps.get_pid_list()",
        "status.procs()",
    )
    assert sorted(found) == sorted([one.pid, two.pid])
    assert (info["cmdline"], info["ppid"]) == ([str(program), "600"], os.getpid())
    assert one.pid in pids
    assert procs[str(one.pid)] == {"user": "root", "cmd": f"{program} 600"}
    assert host.call("ps.kill_pid", one.pid) is True
    assert one.wait() == -signal.SIGTERM
    # Signal 0 is never delivered: a match by name ends nothing.
    expect(
        host,
        (f"ps.pkill('{mark}', signal=0, full=True)", {"killed": [two.pid]}),
        (f"ps.pkill('{mark}', user='daemon', signal=0, full=True)", None),
        (f"ps.kill_pid({two.pid}, signal=9)", True),
    )
    assert two.wait() == -signal.SIGKILL


def test_sentinel_does_not_signal_itself(host):
    script = f"exec sentinel -c {host.node.folder} call --local ps.kill_pid $$ signal=0"
    done = host.machine.run("sh", "-c", script, check=False)
    assert (done.returncode, "Sentinel itself" in done.stdout + done.stderr) == (4, True)


def test_power_and_name_meet_only_stand_ins(host):
    programs = ("/usr/sbin/shutdown", "/usr/bin/hostname", "/usr/bin/hostnamectl")
    for path in (*programs, "/usr/bin/systemctl"):
        put(host, path, RECORDER, "755")
    for path in programs:
        assert host.machine.sh(f"cat $(command -v {os.path.basename(path)})") == RECORDER
    calls = ("reboot()", "reboot(5)", "shutdown(1)", "poweroff()", "halt()")
    values(host, *(f"system.{call}" for call in (*calls, "set_computer_name('web2')")))
    assert cat(host, "/etc/hostname") == "web2\n"
    host.machine.sh("mkdir -p /run/systemd/system")
    expect(
        host,
        ("system.set_computer_name('web3')", True),
        ("system.get_computer_name()", os.uname().nodename),
    )
    assert cat(host, "/run/asked").splitlines() == [
        *(f"shutdown {words}" for words in ("-r now", "-r +5", "-h +1", "-P now", "-H now")),
        "hostname web2",
        "hostnamectl set-hostname web3",
    ]
