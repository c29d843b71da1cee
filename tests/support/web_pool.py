"""Web hosts with throwaway roots behind a real HAProxy, and the packages that they run."""

import hashlib
import http.client
import subprocess
import threading
from collections import Counter
from email.utils import formatdate

from support.site import write
from support.waiting import until

#: Each answer takes a moment, so that a drain has sessions to wait for.
_SERVER = """\
#!/usr/bin/perl
use IO::Socket::INET;
my $server = IO::Socket::INET->new(LocalPort => 8000, Listen => 64, ReuseAddr => 1) or die $!;
exit if fork;
open my $pid, ">", "/run/shop.pid"; print $pid $$; close $pid;
$SIG{PIPE} = "IGNORE";
while (my $client = $server->accept) {
    while (<$client>) { last if /^\\r?$/ }
    select undef, undef, undef, 0.05;
    print $client "HTTP/1.0 STATUS\\r\\nContent-Length: 1\\r\\n\\r\\nVERSION";
}
"""
_SCRIPT = """\
#!/bin/sh
runs() { ss -Hltn sport = 8000 | grep -q .; }
case $1 in
status) runs ;;
restart)
    if runs; then kill "$(cat /run/shop.pid)"; while runs; do sleep 0.02; done; fi
    setsid /usr/sbin/shop </dev/null >/dev/null 2>&1 ;;
esac
"""
#: It notes each version that is installed, and waits while a test holds it.
_POSTINST = """\
#!/bin/sh
echo VERSION >> /run/installs
while [ -e /run/hold ]; do sleep 0.05; done
"""
#: With no retries, any request that reaches a stopped server fails.
_HAPROXY = """\
global
    stats socket /run/haproxy/admin.sock level admin
    maxconn 200
    nbthread 1
defaults
    mode http
    retries 0
    timeout connect 10s
    timeout client 30s
    timeout server 30s
frontend front
    bind 127.0.0.1:8080
    default_backend shop
backend shop
    balance roundrobin
"""


def publish(repository, version, status="200 OK", depends=None):
    """Builds the package `shop`. The repository then offers only this version, as a security
    archive does."""
    packages = {
        "shop": f"Depends: {depends}\n" if depends else "",
        **({depends: ""} if depends else {}),
    }
    repository.mkdir(exist_ok=True)
    for old in repository.glob("*.deb"):
        old.unlink()
    for name, extra in packages.items():
        tree = repository.with_name(f"{name}-{version}")
        fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\n{extra}"
        about = "Maintainer: Nobody <nobody@example.org>\nDescription: for tests\n"
        write(tree / "DEBIAN/control", fields + about)
        files = {"usr/sbin/shop": _SERVER, "etc/init.d/shop": _SCRIPT, "DEBIAN/postinst": _POSTINST}
        for path, text in files.items() if name == "shop" else ():
            write(tree / path, text.replace("VERSION", version).replace("STATUS", status)).chmod(
                0o755
            )
        build = ["dpkg-deb", "-Znone", "--build", tree, repository]
        subprocess.run(build, check=True, capture_output=True)
    index = subprocess.run(
        ["dpkg-scanpackages", "."], cwd=repository, check=True, capture_output=True
    ).stdout
    (repository / "Packages").write_bytes(index)
    digest = f" {hashlib.sha256(index).hexdigest()} {len(index)} Packages"
    release = f"Suite: demo-security\nDate: {formatdate(usegmt=True)}\nSHA256:\n{digest}\n"
    (repository / "Release").write_text(release)


def web_host(hub, machine, number, repository):
    """Sets a machine up as a web host, and returns its address. Its package database holds nothing
    else, which makes apt quick."""
    machine.throwaway_root()
    hub.wire(machine, [f"10.9.{number}.1/24"], [f"10.9.{number}.2/24"])
    machine.sh(
        "for each in /var/lib/dpkg /var/lib/apt /var/cache/apt /etc/apt; do"
        " mount -t tmpfs -o mode=755 none $each; done;"
        "mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates /var/log/apt"
        " /etc/apt/apt.conf.d /etc/apt/preferences.d; touch /var/lib/dpkg/status;"
        f"echo 'deb [trusted=yes] file:{repository} ./' > /etc/apt/sources.list;"
        """echo 'APT::Sandbox::User "root"; Dpkg::Use-Pty "0";' > /etc/apt/apt.conf;"""
        f"dpkg -i {repository}/shop_*.deb; /etc/init.d/shop restart"
    )
    return f"10.9.{number}.2"


def start_haproxy(machine, folder, addresses):
    servers = "".join(f"    server {name} {at}:8000\n" for name, at in addresses.items())
    machine.sh("mkdir /run/haproxy")
    machine.start("haproxy", "-db", "-f", write(folder / "haproxy.cfg", _HAPROXY + servers))
    until(lambda: ":8080 " in machine.sh("ss -ltn"))


class HttpLoad:
    """Threads that send requests to HAProxy without pause, and count the answers by status and
    body."""

    def __init__(self, machine):
        self.answers, self._done, self._lock = Counter(), threading.Event(), threading.Lock()
        self._threads = [threading.Thread(target=self._ask, args=[machine]) for _ in range(4)]
        for thread in self._threads:
            thread.start()

    def _ask(self, machine):
        with machine.inside():
            while not self._done.is_set():
                connection = http.client.HTTPConnection("127.0.0.1", 8080, timeout=30)
                try:
                    connection.request("GET", "/")
                    reply = connection.getresponse()
                    answer = reply.status, reply.read().decode()
                except (OSError, http.client.HTTPException) as error:
                    answer = "error", repr(error)
                connection.close()
                with self._lock:
                    self.answers[answer] += 1

    def close(self):
        self._done.set()
        for thread in self._threads:
            thread.join()
