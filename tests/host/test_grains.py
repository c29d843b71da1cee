"""Grains agree with Salt's on the same machine."""

from support.salt_programs import salt_call

COMPARED = [
    *("id", "os", "os_family", "osfullname", "oscodename", "osrelease", "osrelease_info"),
    *("osmajorrelease", "osfinger", "osarch", "cpuarch", "kernel", "kernelrelease"),
    *("kernelversion", "nodename", "host", "localhost", "machine_id", "num_cpus", "cpu_model"),
    *("cpu_flags", "mem_total", "swap_total", "ipv4", "ipv6", "ip_interfaces", "ip4_interfaces"),
    *("ip6_interfaces", "hwaddr_interfaces", "dns", "uid", "gid", "username", "groupname"),
    *("saltversion", "saltversioninfo", "role"),
]


def test_grains_are_salts(host, new_machine):
    own_addresses = ["192.0.2.1/24", "20.0.0.1/24", "2001:db8::1/64"]
    host.machine.wire(new_machine(), own_addresses, ["192.0.2.2/24"])
    host.machine.replace_file("/etc/resolv.conf", "search example.com\nnameserver 127.0.0.1\n")
    host.node.configure(grains={"role": ["web", {"rack": 7}]})
    salt, own = salt_call(host, "grains.items"), host.node.json("call", "--local", "grains.items")
    assert "192.0.2.1" in own["local"]["ipv4"]
    # Salt leaves out a grain that the machine does not have.
    names = [name for name in COMPARED if name in salt]
    assert len(names) >= len(COMPARED) - 2
    assert {name: own["local"].get(name) for name in names} == {name: salt[name] for name in names}
