"""Finds the running nginx whose settings use Sentinel's list of blocked addresses."""

import contextlib
import os
import re

import psutil

from sentinel.beacons.processes_by_name import ProcessNames
from sentinel.beacons.services.parser_files import read_parser
from sentinel.beacons.services.running_servers import Server, find_servers
from sentinel.host.containment.server_blocks import NGINX_VARIABLE
from sentinel.model.errors import SentinelError

_USE = re.compile(rf"^(?![ \t]*+geo\b)[^#\n$]*+\${NGINX_VARIABLE}\b", re.MULTILINE)


def _reads(server: Server, file: str) -> bool:
    paths = map(server.path_on_host, server.settings.files)
    return os.path.realpath(file) in (os.path.realpath(path) for path in paths if path)


def find_nginx(file: str) -> list[int]:
    """Return the master processes that use this file. Raise if nginx runs, and none does."""
    servers = find_servers({"nginx": read_parser("nginx")}, ProcessNames(0).current()).servers
    including, using = [], []
    for server in servers:
        with contextlib.suppress(psutil.Error):
            if _reads(server, file):
                including.append(server)
                using += [server.pids[0]] if _USE.search(server.settings.text) else []
    if servers and not including:
        hint = f"add `include {file};` to the http block of nginx.conf"
        raise SentinelError(f"its settings do not include {file}", hint=hint)
    if servers and not using:
        hint = f"add `if (${NGINX_VARIABLE}) {{ return 403; }}` to each server block, and reload"
        raise SentinelError(f"its settings do not use ${NGINX_VARIABLE}", hint=hint)
    return using
