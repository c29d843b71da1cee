"""Kernel parameters. Only those under net belong to a namespace, so no other is named here."""

from support.state_runs import cat, converge, expect, put, refuse, reject, step, succeed, twin

TTL, PORTS = "net.ipv4.ip_default_ttl", "net.ipv4.ip_local_port_range"


def kernel(host):
    return host.machine.sh(f"sysctl -n {TTL} {PORTS}").split()


def test_a_parameter_is_set_now_and_at_boot(host):
    put(host, "/etc/sysctl.conf", f"# {TTL} = 1\n{TTL}=2\n")
    converge(
        host,
        step("sysctl.present", TTL, value=70),
        step("sysctl.present", PORTS, value="20000  30000", config="/etc/sysctl.d/ports.conf"),
        observe=lambda: kernel(host),
    )
    assert kernel(host) == ["70", "20000", "30000"]
    assert cat(host, "/etc/sysctl.conf") == f"# {TTL} = 1\n{TTL} = 70\n"
    host.machine.sh(f"sysctl -w {TTL}=64 {PORTS}='40000 50000'; sysctl -p /etc/sysctl.d/ports.conf")
    assert host.converges("sysctl.present", TTL, lambda: kernel(host), value=70) == {TTL: 70}
    assert kernel(host) == ["70", "20000", "30000"]


def test_what_the_kernel_refuses_is_not_saved(host):
    before = host.machine.written()
    reject(
        host,
        (step("sysctl.present", TTL, value=True), "write 1 or 0"),
    )
    refuse(
        host,
        (step("sysctl.present", TTL, value=999), "the kernel refused"),
        (step("sysctl.present", "net.ipv4.none", value=1), "has no parameter"),
    )
    assert host.machine.written() == before


def test_the_file_comes_out_as_under_salt(host, new_machine):
    steps = (
        step("sysctl.present", TTL, value=70),
        step("sysctl.present", PORTS, value="2000 3000"),
    )
    other = twin(host, new_machine)
    assert succeed(host, *steps) == succeed(other, *steps, salt=True)
    assert cat(host, "/etc/sysctl.conf") == cat(other, "/etc/sysctl.conf")


def test_functions(host):
    host.machine.sh("ip link add name a.1 type veth peer name other")
    expect(
        host,
        (f"sysctl.assign('{TTL}', 70)", {TTL: "70"}),
        (f"sysctl.get('{TTL}')", "70"),
        (f"sysctl.persist('{TTL}', 71)", "Updated"),
        (f"sysctl.persist('{TTL}', 71)", "Already set"),
        ("sysctl.persist('net.ipv4.conf.a/1.rp_filter', 2)", "Updated"),
        ("sysctl.get('net/ipv4/conf/a.1/rp_filter')", "2"),
    )
    assert host.call("sysctl.show")[TTL] == "71"
