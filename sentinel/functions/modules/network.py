"""Interfaces, addresses, routes and sockets."""

import json
import socket
from ipaddress import IPv4Interface, IPv6Interface
from typing import Annotated, Literal

from sentinel.host import interfaces as kernel
from sentinel.host.system.programs import run
from sentinel.model.errors import SentinelError, brief, suggest
from sentinel.model.kinds import Kind
from sentinel.model.network import Network, parse_network
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function

Subnet = Annotated[Network, Kind("network", parse_network)]
Reach = Literal["public", "private"]


def _find_interface(name: str) -> kernel.Interface:
    if name not in (links := {link.name: link for link in kernel.interfaces()}):
        raise SentinelError(f"there is no interface {brief(name)}", hint=suggest(name, links))
    return links[name]


def _addresses(
    version: int, name: str | None, loopback: bool
) -> list[IPv4Interface | IPv6Interface]:
    links = [link for link in kernel.interfaces() if name in (None, link.name)]
    found = (address for link in links for address in link.addresses if address.version == version)
    return [one for one in found if loopback or name == "lo" or not one.ip.is_loopback]


def _view(link: kernel.Interface) -> Data:
    view: Data = {"up": link.up, "hwaddr": link.hwaddr}
    for one in link.addresses:
        if one.version == 4:
            entry = {"netmask": str(one.netmask), "label": link.name}
            entry["broadcast"] = str(one.network.broadcast_address)
        else:
            scope = "host" if one.ip.is_loopback else "link" if one.ip.is_link_local else "global"
            entry = {"prefixlen": str(one.network.prefixlen), "scope": scope}
        family = "inet" if one.version == 4 else "inet6"
        view.setdefault(family, []).append({"address": str(one.ip), **entry})
    return view


@function("reads", example="network.interfaces")
def interfaces(ctx: Context) -> Data:
    """Return each interface's state and addresses."""
    return {link.name: _view(link) for link in kernel.interfaces()}


@function("reads", example="network.interface_ip eth0")
def interface_ip(ctx: Context, iface: str) -> str:
    """Return an interface's first IPv4 address, empty if it has none."""
    return next(iter(_find_interface(iface).ips(4)), "")


@function("reads", example="network.hw_addr eth0")
def hw_addr(ctx: Context, iface: str) -> str:
    """Return an interface's hardware address."""
    return _find_interface(iface).hwaddr


@function("reads", example="network.ip_addrs cidr=10.0.0.0/8")
def ip_addrs(
    ctx: Context,
    interface: str | None = None,
    include_loopback: bool = False,
    cidr: Subnet | None = None,
    type: Reach | None = None,
) -> list[str]:
    """Return the IPv4 addresses."""
    found = {one.ip for one in _addresses(4, interface, include_loopback)}
    of_type = (ip for ip in found if type in (None, "private" if ip.is_private else "public"))
    return [str(ip) for ip in sorted(of_type, key=int) if not cidr or ip in cidr]


@function("reads", example="network.ip_addrs6 eth0")
def ip_addrs6(
    ctx: Context,
    interface: str | None = None,
    include_loopback: bool = False,
    cidr: Subnet | None = None,
) -> list[str]:
    """Return the IPv6 addresses."""
    found = {one.ip for one in _addresses(6, interface, include_loopback)}
    return [str(ip) for ip in sorted(found, key=int) if not cidr or ip in cidr]


@function("reads", example="network.subnets")
def subnets(ctx: Context, interfaces: str | None = None) -> list[str]:
    """Return the IPv4 networks that the host is on."""
    found = {one.network for one in _addresses(4, interfaces, False)}
    return [str(one) for one in sorted(found, key=lambda one: (int(one[0]), one.prefixlen))]


@function("reads", example="network.in_subnet 10.0.0.0/8")
def in_subnet(ctx: Context, cidr: Subnet) -> bool:
    """Return whether the host has an address in a network."""
    return any(one.ip in cidr for one in _addresses(cidr.version, None, False))


@function("reads", example="network.ip_in_subnet 10.1.2.3 10.0.0.0/8")
def ip_in_subnet(ctx: Context, ip_addr: Subnet, cidr: Subnet) -> bool:
    """Return whether an address is in a network."""
    return ip_addr.network_address in cidr and ip_addr.broadcast_address in cidr


@function("reads", example="network.get_hostname")
def get_hostname(ctx: Context) -> str:
    """Return the host's name."""
    return socket.gethostname()


@function("reads", example="network.get_fqdn")
def get_fqdn(ctx: Context) -> str:
    """Return the host's full name. Unlike the grain, this may ask a name server."""
    return socket.getfqdn()


@function("reads", proxies=("ssh",), example="network.arp")
def arp(ctx: Context) -> dict[str, str]:
    """Return the neighbours' IPv4 addresses, by hardware address."""
    neighbours = json.loads(run(ctx.host, "ip", "-json", "-4", "neighbour").stdout)
    return {one["lladdr"]: one["dst"] for one in neighbours if "lladdr" in one}


@function("reads", proxies=("ssh",), example="network.routes inet")
def routes(ctx: Context, family: Literal["inet", "inet6"] | None = None) -> list[Data]:
    """Return the main routing table."""
    found = []
    for each in [family] if family else ["inet", "inet6"]:
        unspecified = "0.0.0.0" if each == "inet" else "::"
        for route in json.loads(run(ctx.host, "ip", "-json", "-family", each, "route").stdout):
            network = parse_network(route["dst"].replace("default", f"{unspecified}/0"))
            destination, netmask = str(network), ""
            if each == "inet":
                destination, netmask = str(network.network_address), str(network.netmask)
            row = {"addr_family": each, "destination": destination, "netmask": netmask}
            row["gateway"] = route.get("gateway", unspecified)
            row["flags"] = "UG" if "gateway" in route else "U"
            found.append(row | {"interface": route.get("dev", "")})
    return found


@function("reads", proxies=("ssh",), example="network.default_route")
def default_route(ctx: Context, family: Literal["inet", "inet6"] | None = None) -> list[Data]:
    """Return the default routes."""
    return [one for one in routes.run(ctx, family) if one["destination"] in ("0.0.0.0", "::/0")]


@function("reads", example="network.netstat")
def netstat(ctx: Context) -> list[Data]:
    """Return every TCP and UDP socket, with the process that holds it."""
    import psutil

    names = {process.pid: process.info["name"] for process in psutil.process_iter(["name"])}
    return [
        {
            "proto": ("tcp" if one.type == socket.SOCK_STREAM else "udp")
            + ("6" if one.family == socket.AF_INET6 else ""),
            "local-address": ":".join(map(str, one.laddr)),
            "remote-address": ":".join(map(str, one.raddr)),
            "state": one.status,
            "program": f"{one.pid}/{names.get(one.pid, '')}" if one.pid else "-",
        }
        for one in psutil.net_connections("inet")
    ]
