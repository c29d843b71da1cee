"""Computes grains. Every state run does this, so it starts no program and asks no name server."""

import contextlib
import grp
import os
import pwd
import re
import socket
import sys
from collections.abc import Iterable, Mapping

from sentinel import __version__
from sentinel.host.interfaces import Interface, interfaces
from sentinel.model.values import Data

#: The release whose files Sentinel runs. Formulas branch on it.
_SALT_VERSION = (3008, 4)
#: The `virtual` grain, by a word in the firmware's vendor or product name.
_HYPERVISORS = {
    "VMware": "VMware",
    "VirtualBox": "VirtualBox",
    "Parallels": "Parallels",
    "Virtual Machine": "VirtualPC",
    "Xen": "xen",
    "Google": "gce",
    "Amazon EC2": "amazon",
}
_INITS = {"systemd": "systemd", "init": "sysvinit", "runit": "runit", "openrc-init": "openrc"}
#: `os` and `os_family`, by os-release id.
_SYSTEMS = {
    "debian": ("Debian", "Debian"),
    "ubuntu": ("Ubuntu", "Debian"),
    "raspbian": ("Raspbian", "Debian"),
    "linuxmint": ("Mint", "Debian"),
    "rhel": ("RedHat", "RedHat"),
    "centos": ("CentOS", "RedHat"),
    "fedora": ("Fedora", "RedHat"),
    "rocky": ("Rocky", "RedHat"),
    "almalinux": ("AlmaLinux", "RedHat"),
    "ol": ("OEL", "RedHat"),
    "amzn": ("Amazon", "RedHat"),
    "suse": ("SUSE", "Suse"),
    "sles": ("SUSE", "Suse"),
    "opensuse-leap": ("SUSE", "Suse"),
    "arch": ("Arch", "Arch"),
    "alpine": ("Alpine", "Alpine"),
    "gentoo": ("Gentoo", "Gentoo"),
}
_DEBIAN_ARCHITECTURES = {
    "x86_64": "amd64",
    "aarch64": "arm64",
    "armv6l": "armhf",
    "armv7l": "armhf",
    "i686": "i386",
    "ppc64le": "ppc64el",
}


class Machine:
    """Where the facts come from: this machine, unless a subclass asks another."""

    def head(self, path: str, limit: int) -> bytes:
        with open(path, "rb") as file:
            return file.read(limit)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def names_in(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def uname(self) -> os.uname_result:
        return os.uname()

    def cpu_count(self) -> int | None:
        return os.cpu_count()

    def interfaces(self) -> list[Interface]:
        return interfaces()

    def process(self) -> Data:
        uid, gid = os.geteuid(), os.getegid()
        grains: Data = {"uid": uid, "gid": gid, "username": str(uid), "groupname": str(gid)}
        with contextlib.suppress(KeyError):
            grains["username"] = pwd.getpwuid(uid).pw_name
            grains["groupname"] = grp.getgrgid(gid).gr_name
        shell, path = os.environ.get("SHELL", "/bin/sh"), os.environ.get("PATH", "")
        return grains | program_grains(shell, path, sys.executable, sys.version_info)


def program_grains(shell: str, path: str, python: str, version: Iterable[object]) -> Data:
    grains: Data = {"shell": shell, "path": path, "systempath": path.split(":")}
    return grains | {"pythonexecutable": python, "pythonversion": list(version)}


def _read(machine: Machine, path: str, limit: int = 1 << 20) -> str:
    try:
        return machine.head(path, limit).decode(errors="replace").strip()
    except OSError:
        return ""


def _fields(text: str, separator: str) -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {key.strip(): value.strip().strip("\"'") for key, _, value in pairs}


def _rows(machine: Machine, path: str) -> list[list[str]]:
    rows = (line.partition("#")[0].split() for line in _read(machine, path).splitlines())
    return [words for words in rows if words]


def _distribution(release: Mapping[str, str], cpuarch: str) -> Data:
    """Name the system as Salt's files expect. `release` holds the fields of os-release(5)."""
    full_name, version = release.get("NAME", "Linux"), release.get("VERSION_ID", "")
    lineage = [release.get("ID", ""), *release.get("ID_LIKE", "").split()]
    name = full_name if full_name == "CentOS Stream" else _SYSTEMS.get(lineage[0], (full_name,))[0]
    family = next((_SYSTEMS[like][1] for like in lineage if like in _SYSTEMS), full_name)
    bracketed = re.search(r"\((.+)\)", release.get("VERSION", ""))
    codename = release.get("VERSION_CODENAME") or (bracketed[1] if bracketed else "")
    parts = [int(part) if part.isdigit() else part for part in version.split(".") if part]
    finger_name = name if name in ("Debian", "Raspbian") else full_name
    finger_version = version if name == "Ubuntu" else version.partition(".")[0]
    return {
        "os": name,
        "os_family": family,
        "osfullname": full_name,
        "osrelease": version,
        "osrelease_info": parts,
        **({"osmajorrelease": parts[0]} if parts else {}),
        "oscodename": codename,
        "osfinger": f"{finger_name}-{finger_version}" if version else finger_name,
        "osarch": _DEBIAN_ARCHITECTURES.get(cpuarch, cpuarch) if family == "Debian" else cpuarch,
        "lsb_distrib_id": full_name,
        "lsb_distrib_release": version,
        "lsb_distrib_codename": codename,
    }


def _names(machine: Machine, nodename: str) -> Data:
    own_rows = [row for row in _rows(machine, "/etc/hosts") if nodename in row[1:]]
    names = [nodename, *(name for row in own_rows for name in row[1:])]
    fqdn = next((name for name in names if "." in name and "localhost" not in name), nodename)
    host, _, domain = fqdn.partition(".")
    return {
        "nodename": nodename,
        "localhost": nodename,
        "host": host,
        "domain": domain,
        "fqdn": fqdn,
        "fqdn_ip4": [row[0] for row in own_rows if ":" not in row[0]],
        "fqdn_ip6": [row[0] for row in own_rows if ":" in row[0]],
    }


def _resolver(machine: Machine) -> Data:
    rows = _rows(machine, "/etc/resolv.conf")

    def values(key: str) -> list[str]:
        return [word for row in rows if row[0] == key for word in row[1:]]

    servers = values("nameserver")
    return {
        "nameservers": servers,
        "ip4_nameservers": [server for server in servers if ":" not in server],
        "ip6_nameservers": [server for server in servers if ":" in server],
        "domain": "".join(values("domain")[-1:]),
        **{key: values(key) for key in ("search", "sortlist", "options")},
    }


def _sort_ips(addresses: set[str], family: int) -> list[str]:
    """Sort addresses by number, as Salt does, since formulas take the first."""
    return sorted(addresses, key=lambda address: socket.inet_pton(family, address))


def _network(machine: Machine) -> Data:
    links = machine.interfaces()
    return {
        "ipv4": _sort_ips({address for link in links for address in link.ips(4)}, socket.AF_INET),
        "ipv6": _sort_ips({address for link in links for address in link.ips(6)}, socket.AF_INET6),
        "ip_interfaces": {link.name: link.ips(4, 6) for link in links},
        "ip4_interfaces": {link.name: link.ips(4) for link in links},
        "ip6_interfaces": {link.name: link.ips(6) for link in links},
        "hwaddr_interfaces": {link.name: link.hwaddr for link in links if link.hwaddr},
        "dns": _resolver(machine),
    }


def _virtual(machine: Machine, firmware: str, cpu_flags: list[str]) -> Data:
    for marker, subtype in (("/.dockerenv", "Docker"), ("/run/.containerenv", "Podman")):
        if machine.exists(marker):
            return {"virtual": "container", "virtual_subtype": subtype}
    if manager := _read(machine, "/run/systemd/container"):
        return {"virtual": "container", "virtual_subtype": manager.replace("lxc", "LXC")}
    guest = "hypervisor" in cpu_flags or "QEMU" in firmware or "KVM" in firmware
    named = (name for word, name in _HYPERVISORS.items() if word in firmware)
    return {"virtual": next(named, "kvm" if guest else "physical")}


def _hardware(machine: Machine) -> Data:
    # The first processor is enough, and the kernel takes time over each.
    cpu = _fields(_read(machine, "/proc/cpuinfo", 8192).partition("\n\n")[0], ":")
    memory = _fields(_read(machine, "/proc/meminfo").replace(" kB", ""), ":")
    flags = (cpu.get("flags") or cpu.get("Features", "")).split()
    vendor = _read(machine, "/sys/class/dmi/id/sys_vendor")
    product = _read(machine, "/sys/class/dmi/id/product_name")
    return {
        "num_cpus": machine.cpu_count(),
        "cpu_model": cpu.get("model name", "Unknown"),
        "cpu_flags": flags,
        "mem_total": int(memory.get("MemTotal", 0)) >> 10,
        "swap_total": int(memory.get("SwapTotal", 0)) >> 10,
        "efi": machine.exists("/sys/firmware/efi"),
        **({"manufacturer": vendor, "productname": product} if vendor else {}),
        **_virtual(machine, f"{vendor} {product}", flags),
    }


def _init(machine: Machine, cpuarch: str) -> Data:
    init = "systemd" if machine.exists("/run/systemd/system") else _read(machine, "/proc/1/comm")
    grains: Data = {"init": _INITS.get(init, "unknown")}
    for folder in (f"/usr/lib/{cpuarch}-linux-gnu", "/usr/lib64", "/usr/lib", "/lib"):
        with contextlib.suppress(OSError):
            names = " ".join(machine.names_in(f"{folder}/systemd"))
            if version := re.search(r"libsystemd-shared-(\d+)", names):
                return grains | {"systemd": {"version": version[1]}}
    return grains


def _selinux(machine: Machine) -> Data:
    if not (enforcing := _read(machine, "/sys/fs/selinux/enforce")):
        return {}
    mode = "Enforcing" if enforcing == "1" else "Permissive"
    return {"selinux": {"enabled": True, "enforced": mode}}


def collect(name: str, machine: Machine | None = None) -> Data:
    machine = machine or Machine()
    kernel = machine.uname()
    release = _read(machine, "/etc/os-release") or _read(machine, "/usr/lib/os-release")
    return {
        "id": name,
        "machine_id": _read(machine, "/etc/machine-id")
        or _read(machine, "/var/lib/dbus/machine-id"),
        "kernel": kernel.sysname,
        "kernelrelease": kernel.release,
        "kernelversion": kernel.version,
        "cpuarch": kernel.machine,
        **_distribution(_fields(release, "="), kernel.machine),
        **_names(machine, kernel.nodename),
        **_network(machine),
        **_hardware(machine),
        **_init(machine, kernel.machine),
        **_selinux(machine),
        **machine.process(),
        "saltversion": ".".join(map(str, _SALT_VERSION)),
        "saltversioninfo": list(_SALT_VERSION),
        "sentinelversion": __version__,
    }
