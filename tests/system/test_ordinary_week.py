"""An ordinary week on three hosts, with every shipped rule enforced and default settings.

Nothing of the owner's is contained, and no act opens more than one ticket. The attacks that are
mixed in are all stopped. A feature that ships a rule or a beacon adds its acts and attacks here.
"""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.launch import Clock
from support import ordinary_work
from support.health import problems
from support.packages import build_configured_deb
from support.process_events import build_helper
from support.programs import require
from support.real_servers import BROWSER, Nginx, Postfix, PostfixWithLogins, basic
from support.requests import ATTACKS, VISITS
from support.server_packages import install_servers
from support.services import (
    PASSWORD,
    serve_ssh,
    ssh,
    ssh_command,
    start_journald,
    start_rsyslog,
)
from support.shipped import blocked, copy_beacons, enforce_shipped, held, settle
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

ADMIN, NEWCOMER, TRAVELLER = "192.0.2.6", "192.0.2.7", "192.0.2.8"
DEPLOY_TOOL, OFFICE = "192.0.2.9", "10.9.0.7"
GUESSER, LUCKY_GUESSER, SWEEPER = "192.0.2.66", "192.0.2.67", "192.0.2.68"
VISITOR, SCANNER, SPAMMER = "192.0.2.10", "192.0.2.69", "192.0.2.70"
CLIENTS = (ADMIN, NEWCOMER, TRAVELLER, DEPLOY_TOOL, OFFICE, GUESSER, LUCKY_GUESSER, SWEEPER)
CLIENTS += (VISITOR, SCANNER, SPAMMER)
ROUTER = "198.18.{}.254"


class Shop(Nginx):
    """It answers with the status that the client asks for, in place of an application."""

    def launch(self):
        answers = (f"if ($http_x_status = {n}) {{ return {n} /; }}" for n in (200, 302, 401, 404))
        site = f"server {{ listen 80; {' '.join(answers)} }}"
        self.write("/etc/nginx/sites-available/default", site)
        super().launch()

    def browse(self, source, requests):
        for each in requests:
            headers = {"X-Status": each["status"], "User-Agent": each.get("agent", BROWSER)}
            headers |= {"Referer": each["referer"]} if "referer" in each else {}
            headers |= basic(each["user"], PASSWORD) if "user" in each else {}
            status = self.get(
                source, each["target"], method=each.get("method", "GET"), headers=headers
            )
            assert status == each["status"]


class Host:
    """A server with sshd, sudo and the shipped beacons.

    web1 also runs nginx, and web2 Postfix and Dovecot. web3 has rsyslog and no journal.
    """

    def __init__(self, week, machine, number):
        self.name, self.machine, self.address = f"web{number}", machine, f"198.18.{number}.1"
        self._week, site = week, week.site
        site.machine.wire(machine, [f"10.0.{number}.1/24"], [f"10.0.{number}.2/24"])
        machine.wire(week.outside, [f"{self.address}/24"], [f"{ROUTER.format(number)}/24"])
        group = {1: "web", 2: "postfix"}.get(number)
        (install_servers(machine, group) if group else machine.throwaway_root()).sh(
            f"ip route add default via {ROUTER.format(number)};"
            "echo 127.0.0.1 $(hostname) >> /etc/hosts; mkdir -p /etc/cron.d /root/.ssh;"
            "install -m 660 -g utmp /dev/null /var/log/btmp;"
            f"useradd -m -G sudo ann; useradd -m -G sudo deploy; useradd -m guest;"
            f"for name in ann deploy guest; do echo $name:'{PASSWORD}'; done | chpasswd -c SHA512;"
            f"install -D -o deploy {week.keys[-1]}.pub /home/deploy/.ssh/authorized_keys;"
            f"{week.packages[0]}"
        )
        self.logger = start_rsyslog(machine) if number == 3 else start_journald(machine)
        serve_ssh(machine)
        if kind := {1: Shop, 2: PostfixWithLogins}.get(number):
            machine.sh("echo nameserver 127.0.0.1 > /etc/resolv.conf")
            self.server = kind(machine, week.outside, self.address).start()
        self.minion = site.new_minion(self.name, machine, master=f"10.0.{number}.1")
        copy_beacons(self.minion)
        self.clock = Clock(self.minion.folder / "clock")
        self.minion.start(prefix=self.clock.prefix)

    def login(self, source, user="ann", password=PASSWORD):
        return ssh(self._week.outside, self.address, password, source, user)

    def mistype(self, source, times=1, user="ann"):
        for _ in range(times):
            assert self.login(source, user, "wrong") != "in"

    def offer_keys(self, keys):
        options = ("PreferredAuthentications=publickey", *(f"IdentityFile={key}" for key in keys))
        argv = ssh_command(self.address, DEPLOY_TOOL, "deploy", *options)
        return self._week.outside.run(*argv, "true", check=False, stdin=subprocess.DEVNULL)

    def start_as(self, user, script):
        who = (f"--reuid={user}", f"--regid={user}", "--init-groups")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return self.machine.start("setpriv", *who, "sh", "-c", script, cwd="/", **quiet)

    def reboot(self):
        self.minion.stop()
        self.machine.sh("nft flush ruleset")
        self.minion.start(prefix=self.clock.prefix)
        self._week.site.await_minion(self.name)


class Week:
    def __init__(self, site, new_machine, receiver):
        self.site, self._receiver, self.outside = site, receiver, new_machine()
        self.outside.sh(";".join(f"ip address add {each} dev lo" for each in CLIENTS))
        self.keys = [site.root / f"key{number}" for number in range(8)]
        for key in self.keys:
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        scripts = ("true", "useradd -r -s /bin/false demo")
        self.packages = [build_configured_deb(site.root, *each) for each in enumerate(scripts, 1)]
        enforce_shipped(site)
        site.start_master(interface="0.0.0.0", tickets=receiver.settings, ready_after=5)
        self.hosts = [Host(self, new_machine(own_pids=True), number) for number in (1, 2, 3)]
        for host in self.hosts:
            site.accept(host.name)
        self._tickets, self._leases = [], []
        #: The sensor's detections that an attack has given cause for.
        self.intrusions = []

    def close_incidents(self, verdict):
        """The week passes in minutes, so each day's incidents would join the earlier ones."""
        listed = self.site.ask("incident.list", status="open")[0]["items"]
        reason = "the person on call has looked"
        return [
            self.site.ask("incident.close", id=each["id"], verdict=verdict, reason=reason)[0]
            for each in listed
        ]

    def expect(self, *titles, leases=(), verdict="true-positive"):
        """Since the last call, just these tickets were opened, and just these leases taken."""
        self._tickets += titles
        self._leases += leases

        def opened():
            return [each["title"] for each in self._receiver.tickets if each["action"] == "open"]

        until(lambda: len(opened()) >= len(self._tickets))
        until(lambda: len(blocked(self.site)) >= len(self._leases))
        # This comes after all that the host's beacons have read so far.
        for host in self.hosts:
            count = len(self.site.events(tag := f"*/{host.name}/sudo/granted"))
            host.machine.run("sudo", "true")
            self.site.await_events(tag, count + 1)
        settle(self.site)
        detected = [each["data"] for each in self.site.events("*/sensor/*")]
        alerts = [(each["detection"], each["object"], each["cmdline"]) for each in detected]
        assert [each for each in alerts if each[0] not in self.intrusions] == []
        assert sorted(opened()) == sorted(self._tickets)
        assert blocked(self.site) == sorted(self._leases)
        if verdict:
            self.close_incidents(verdict)


@pytest.mark.slow
def test_an_ordinary_week(site, new_machine, receiver):
    require("sudo", "dpkg-deb")
    week = Week(site, new_machine, receiver)
    web1, web2, web3 = hosts = week.hosts

    # Monday: typos, from addresses that were never seen before, and a tool with many keys.
    assert web1.login(ADMIN) == "in"
    for host in hosts:
        host.mistype(NEWCOMER)
    for host in hosts:
        host.mistype(TRAVELLER, 3)
        assert (host.login(NEWCOMER), host.login(TRAVELLER)) == ("in", "in")
        assert "Too many authentication failures" in host.offer_keys(week.keys).stderr
    for host in hosts:
        assert [host.offer_keys([key]).returncode for key in week.keys] == [255] * 7 + [0]
    week.expect()

    # That evening: the site has all kinds of visitor, and a phone has an old mail password.
    for visit in VISITS.values():
        web1.server.browse(VISITOR, visit)
    mail = web2.server.dovecot
    assert mail.login(VISITOR, PASSWORD, "ann")
    site.await_events("*/dovecot/login/accepted")
    with ThreadPoolExecutor(6) as pool:
        assert not any(pool.map(lambda _: mail.login(VISITOR, "old", "ann"), range(6)))
    site.await_events("*/dovecot/login/failed", 6)
    week.expect()

    # In the night, a scanner and a spammer call.
    web1.server.browse(SCANNER, ATTACKS["web-secret-hunting"][0])
    Postfix(web2.machine, week.outside, web2.address).attack_in_background(SPAMMER, 3)
    week.expect(
        f"Hunting for secrets on nginx from {SCANNER}",
        f"Relay attempts on postfix from {SPAMMER}",
        leases=[("web1", SCANNER), ("web2", SPAMMER)],
    )

    # Tuesday: scripts probe sudo, and the admin uses it. Somebody guesses passwords.
    for host in hosts:
        host.start_as("deploy", "for n in 1 2 3 4 5 6; do sudo -n true; done").wait()
        assert host.start_as("ann", f"echo '{PASSWORD}' | sudo -S true").wait() == 0
    web3.mistype(GUESSER, 5, "root")
    week.expect(f"SSH brute force from {GUESSER}", leases=[("web3", GUESSER)])

    # Wednesday: a new user, a new password and a package upgrade.
    web1.machine.sh("useradd -m bob")
    web2.machine.sh("echo guest:another | chpasswd -c SHA512")
    web3.machine.sh(week.packages[1])
    week.expect(
        "account bob added on web1",
        "password of guest changed on web2",
        "system account demo added on web3",
        verdict="benign",
    )

    # That afternoon: a build, backups by cron, configuration runs, and an admin at a terminal.
    ordinary_work.do_all(site, web3.name, web3.machine)
    week.expect()

    # Thursday: logs are rotated, and hosts reboot. A guesser gets lucky, and goes on.
    web3.machine.sh("mv /var/log/auth.log /var/log/auth.log.1; touch /var/log/auth.log")
    web3.logger.send_signal(signal.SIGHUP)
    web1.machine.sh("journalctl --rotate")
    for host in (web2, web3):
        host.reboot()
    until(lambda: not week.outside.reaches(web3.address, 22, GUESSER))
    web1.mistype(LUCKY_GUESSER, 3, "guest")
    assert web1.login(LUCKY_GUESSER, "guest") == "in"
    web1.mistype(LUCKY_GUESSER, 2, "root")
    week.expect(f"SSH brute force from {LUCKY_GUESSER}", leases=[("web1", LUCKY_GUESSER)])

    # Friday: Caps Lock, for the admin and in an office behind NAT. Each asks a person, once.
    web2.mistype(ADMIN, 5)
    web3.mistype(OFFICE, 5)
    week.expect(f"SSH brute force from {ADMIN}", f"SSH brute force from {OFFICE}", verdict=None)
    assert held(site) == [("ssh-brute-force", "familiar"), ("ssh-brute-force", "private")]
    assert week.outside.reaches(web2.address, 22, ADMIN)
    assert week.outside.reaches(web3.address, 22, OFFICE)
    said = site.cli("rule", "readiness", "ssh-brute-force", status=1).stdout
    assert f"hit {ADMIN} on web2, from which the admin ann logged in" in said
    for closed in week.close_incidents("false-positive"):
        site.cli("exception", "accept", closed["exceptions"][0]["id"])
    assert site.json("rule", "readiness", "ssh-brute-force")["verdict"] == "ready"

    # Saturday: a clock is stepped back, and the whole fleet is swept.
    web3.clock.set(-2 * 3600)
    for host in hosts:
        host.mistype(SWEEPER, 5, "root")
    everywhere = [(host.name, SWEEPER) for host in hosts]
    week.expect(f"SSH brute force from {SWEEPER}", leases=everywhere * 2)
    assert [host.login(TRAVELLER) for host in hosts] == ["in"] * 3
    assert problems(site) == []

    # Sunday: an intruder guesses at sudo, and another gains root and adds an account.
    for guess in [web2.start_as("deploy", "echo wrong | sudo -S true") for _ in range(5)]:
        guess.wait()
    week.expect("The account deploy on web2: sudo refused it 5 times", leases=[("web2", "deploy")])
    week.intrusions += ["authorised-key", "administrator-added"]
    web2.machine.sh("mkdir /home/guest/.ssh; echo > /home/guest/.ssh/authorized_keys")
    week.expect("web2: The SSH keys that may log in to an account are changed")
    web1.machine.sh("useradd -o -u 0 toor")
    week.expect("account toor added with uid 0 on web1")
    web1.start_as("guest", f"exec {build_helper(web1.machine)} stay")
    until(lambda: ("web1", "outgoing traffic") in blocked(site))
