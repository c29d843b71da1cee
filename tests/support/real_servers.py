"""Real web, mail, database, FTP and VPN servers, and real clients for them.

Each server has Debian's settings, and is started as its systemd unit would start it. A setting is
changed only where the default has nothing to attack, or logs no client: the class then says so.
"""

import contextlib
import ftplib
import imaplib
import smtplib
import subprocess
import threading
from base64 import b64encode
from http.client import HTTPConnection

from support.programs import require
from support.server_packages import conda_program, install_servers
from support.services import PASSWORD, USER, start_journald
from support.waiting import until

SERVER = "198.18.0.1"
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"


def http_request(machine, source, target, *, method="GET", server=SERVER, port=80, headers=None):
    """Returns the status. The target is sent just as it is written."""
    with machine.inside():
        connection = HTTPConnection(server, port, timeout=5, source_address=(source, 0))
        with contextlib.closing(connection):
            connection.request(method, target, headers={"User-Agent": BROWSER, **(headers or {})})
            return connection.getresponse().status


def basic(user, password):
    return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}


class Server:
    """A host with a journal and one server. `clients` is a machine that can reach it."""

    #: The beacon that should watch it, its group of packages, and its TCP port.
    beacon = group = port = None

    def __init__(self, machine, clients, address=SERVER):
        self.machine, self.clients, self.address = machine, clients, address

    def prepare_host(self):
        machine = self.machine
        install_servers(machine, self.group) if self.group else machine.throwaway_root()
        machine.sh(
            f"echo 127.0.1.1 $(hostname).example.org $(hostname) >> /etc/hosts; mkdir /run/lock;"
            # No name server can be reached, and with this each look-up fails at once.
            "echo nameserver 127.0.0.1 > /etc/resolv.conf;"
            f"useradd -m {USER}; echo {USER}:'{PASSWORD}' | chpasswd -c SHA512"
        )
        start_journald(machine)
        return self

    def start(self):
        self.launch()
        until(lambda: f":{self.port} " in self.machine.sh("ss -ltun"), timeout=60, step=0.1)
        return self

    def as_unit(self, name, *argv, user="root"):
        """Starts a program with its output going to the journal."""
        who = (f"--reuid={user}", f"--regid={user}", "--init-groups")
        low_ports = ("--inh-caps=+net_bind_service", "--ambient-caps=+net_bind_service")
        argv = ("setpriv", *who, *low_ports, "systemd-cat", "-t", name, *argv)
        return self.machine.start(*argv, cwd="/")

    def write(self, path, text):
        self.machine.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.machine.path(path).write_text(text)

    def attack(self, source):
        """Does one step of an attack."""
        assert not self.login(source, "wrong")

    def attack_in_background(self, source, attempts):
        """The block may come before the last answer, which the client then waits for in vain."""

        def attack():
            with contextlib.suppress(OSError, EOFError, imaplib.IMAP4.abort):
                for _ in range(attempts):
                    self.attack(source)

        threading.Thread(target=attack, daemon=True).start()

    def visit(self, source):
        """Does what a real user does: mistypes, and then logs in."""
        assert not self.login(source, "wrong")
        assert self.login(source, PASSWORD)

    def run_client(self, source, *argv):
        """Runs a program that cannot choose its own address. Returns whether it succeeded."""
        self.clients.sh(f"ip route replace {self.address} via {self.address} src {source}")
        return not self.clients.run(*argv, check=False, stdin=subprocess.DEVNULL).returncode


class WebServer(Server):
    group, port = "web", 80

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._secrets = iter(["/.env", "/.git/config", "/backup.sql", "/.aws/credentials"] * 50)

    def get(self, source, target, **options):
        return http_request(self.clients, source, target, server=self.address, **options)

    def attack(self, source):
        self.get(source, next(self._secrets))

    def visit(self, source):
        for target in ("/", "/favicon.ico", "/no-such-page", *(f"/{n}.png" for n in range(40))):
            assert self.get(source, target)


class Nginx(WebServer):
    beacon = "nginx"

    def launch(self):
        self.machine.run("nginx")


class Apache(WebServer):
    beacon = "apache"

    def launch(self):
        self.machine.run("apachectl", "start")


class Caddy(WebServer):
    """By default Caddy logs no requests, so its site gets the `log` directive."""

    beacon = "caddy"

    def launch(self, *, logs=True):
        if logs:
            self.machine.sh(r"sed -i 's/^\tfile_server/&\n\tlog/' /etc/caddy/Caddyfile")
        command = ("caddy", "run", "--environ", "--config", "/etc/caddy/Caddyfile")
        self.as_unit("caddy", "env", "HOME=/var/lib/caddy", *command, user="caddy")


class Haproxy(WebServer):
    """Debian's settings have no front end, so it gets one."""

    beacon, group = "haproxy", None
    front_end = "frontend web\n  bind :80\n  http-request return status 404\n"

    def launch(self):
        require("haproxy")
        with self.machine.path("/etc/haproxy/haproxy.cfg").open("a") as settings:
            settings.write(f"\n{self.front_end}")
        self.machine.sh(
            "mkdir -p /run/haproxy /var/lib/haproxy/dev; touch /var/lib/haproxy/dev/log;"
            "mount --bind /run/systemd/journal/dev-log /var/lib/haproxy/dev/log"
        )
        self.process = self.as_unit("haproxy", "haproxy", "-Ws", "-f", "/etc/haproxy/haproxy.cfg")


class Traefik(WebServer):
    """By default Traefik logs no requests, so it is started with --accesslog."""

    beacon, group = "traefik", None
    options = ("--accesslog",)

    def launch(self):
        quiet = ("--global.checknewversion=false", "--global.sendanonymoususage=false")
        program = conda_program("traefik", "traefik")
        self.as_unit("traefik", program, "--entrypoints.web.address=:80", *quiet, *self.options)


class Dovecot(Server):
    beacon, group, port = "dovecot", "postfix", 993

    def launch(self):
        # Dovecot slows an address down, by up to 15 s for each login. The tests cannot wait.
        penalty = "service anvil {\n unix_listener anvil-auth-penalty {\n mode = 0\n }\n}\n"
        self.write("/etc/dovecot/conf.d/99-quick.conf", penalty)
        self.machine.sh(
            "cd /etc/dovecot/private; rm -f dovecot.*; openssl req -x509 -newkey ec -nodes"
            " -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mail -keyout dovecot.key -out dovecot.pem"
        )
        self.as_unit("dovecot", "dovecot", "-F")

    def login(self, source, password, user=USER):
        class Client(imaplib.IMAP4_SSL):
            def _create_socket(self, timeout):
                return self.ssl_context.wrap_socket(
                    clients.connect(self.host, 993, source, timeout)
                )

        clients = self.clients
        with Client(self.address, timeout=30) as client:
            try:
                return client.login(user, password)[0] == "OK"
            except client.error:
                return False


class MailServer(Server):
    port = 25

    def connect(self, source):
        with self.clients.inside():
            return smtplib.SMTP(self.address, 25, "client.example.net", 30, (source, 0))

    def accepts(self, source, recipient):
        with self.connect(source) as client:
            client.ehlo()
            client.mail("someone@example.net")
            return client.rcpt(recipient)[0] == 250

    def login(self, source, password, user=USER):
        with self.connect(source) as client:
            client.ehlo()
            plain = b64encode(f"\0{user}\0{password}".encode()).decode()
            return client.docmd("AUTH", f"PLAIN {plain}")[0] == 235

    def attack(self, source):
        assert not self.accepts(source, "victim@example.com")

    def visit(self, source):
        assert not self.accepts(source, "mistyped@localhost.invalid")
        assert self.accepts(source, "postmaster@localhost")


class Postfix(MailServer):
    beacon, group = "postfix", "postfix"

    def launch(self):
        self.machine.sh("/usr/lib/postfix/configure-instance.sh -; postmulti -i - -p start")


class PostfixWithLogins(Postfix):
    """By default Postfix takes no logins, so it is set up to check them with Dovecot."""

    attack, visit = Server.attack, Server.visit

    def launch(self):
        socket = "unix_listener /var/spool/postfix/private/auth {\n user = postfix\n }"
        settings = f"disable_plaintext_auth = no\nservice auth {{\n {socket}\n}}\n"
        self.write("/etc/dovecot/conf.d/99-postfix.conf", settings)
        self.machine.sh(
            "postconf smtpd_sasl_type=dovecot smtpd_sasl_path=private/auth"
            " smtpd_sasl_auth_enable=yes"
        )
        super().launch()
        self.dovecot = Dovecot(self.machine, self.clients, self.address).start()


class Exim(MailServer):
    """By default Exim listens on loopback and takes no logins. Both are changed."""

    beacon, group = "exim", "exim"

    def launch(self):
        condition = f"${{if eq{{$auth3}}{{{PASSWORD}}}}}"
        self.write(
            "/etc/exim4/conf.d/auth/40_plain",
            "plain_server:\n driver = plaintext\n public_name = PLAIN\n server_prompts = :\n"
            f" server_condition = {condition}\n server_set_id = $auth2\n",
        )
        self.machine.sh(
            "sed -i -e \"s/^dc_local_interfaces=.*/dc_local_interfaces=''/\""
            " -e \"s/^dc_use_split_config=.*/dc_use_split_config='true'/\""
            " /etc/exim4/update-exim4.conf.conf; update-exim4.conf; exim4 -bd"
        )


class Postgresql(Server):
    """By default it listens on loopback, and its log names no client. Both are changed."""

    beacon, port = "postgresql", 5432
    settings = "log_line_prefix = '%m [%p] %q%u@%d %h '\n"

    def launch(self):
        require("pg_createcluster")
        folder = "/etc/postgresql/*/attacked"
        self.machine.sh(
            "rm -rf /etc/postgresql/*/* /var/log/postgresql/*;"
            "install -d -o postgres -g postgres /run/postgresql;"
            "pg_createcluster $(ls /usr/lib/postgresql | tail -1) attacked -p 5432 -- --no-sync;"
            f"echo host all all all scram-sha-256 >> $(echo {folder})/pg_hba.conf;"
            f"echo \"listen_addresses = '*'\n{self.settings}\" > $(echo {folder})/conf.d/it.conf;"
            "pg_ctlcluster $(ls /etc/postgresql | tail -1) attacked start;"
            f'cd /; su postgres -c "psql -c \\"create user {USER} password \'{PASSWORD}\'\\""'
        )

    def login(self, source, password, user=USER):
        options = ("-h", self.address, "-U", user, "-d", "postgres", "-c", "select 1")
        variables = (f"PGPASSWORD={password}", "PGCONNECT_TIMEOUT=5")
        return self.run_client(source, "env", *variables, "psql", *options)


class Mariadb(Server):
    """By default MariaDB listens on loopback. That is changed."""

    beacon, group, port = "mysql", "others", 3306

    def launch(self):
        self.write("/etc/init.sql", f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';\n")
        self.machine.sh("install -d -o mysql /run/mysqld")
        options = ("--bind-address=0.0.0.0", "--init-file=/etc/init.sql")
        self.as_unit("mariadbd", "mariadbd", *options, user="mysql")

    def login(self, source, password, user=USER):
        client = conda_program("mysql", "mysql")
        options = (f"--bind-address={source}", "--connect-timeout=5", "-e", "select 1")
        return self.run_client(
            source, client, "-h", self.address, "-u", user, f"-p{password}", *options
        )


class Mysql(Mariadb):
    """By default MySQL logs no failed logins, so log_error_verbosity is raised."""

    def launch(self):
        self.write("/etc/init.sql", f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';\n")
        server = (conda_program("mysql", "mysqld"), "--no-defaults", "--datadir=/run/mysqld/data")
        server += ("--user=mysql", "--innodb-redo-log-capacity=8M", "--performance-schema=off")
        self.machine.sh("install -d -o mysql /run/mysqld /var/log/mysql")
        self.machine.run(*server, "--initialize-insecure")
        options = ("--log-error=/var/log/mysql/error.log", "--log-error-verbosity=3", "--mysqlx=0")
        options += ("--socket=/run/mysqld/socket", "--init-file=/etc/init.sql")
        self.machine.start(*server, *options)


class Vsftpd(Server):
    beacon, group, port = "vsftpd", "others", 21

    def launch(self):
        self.machine.sh("mkdir -p /run/vsftpd/empty")
        self.as_unit("vsftpd", "vsftpd", "/etc/vsftpd.conf")

    def login(self, source, password, user=USER):
        with self.clients.inside():
            client = ftplib.FTP(self.address, timeout=20, source_address=(source, 0))
        with contextlib.closing(client):
            try:
                return client.login(user, password).startswith("230")
            except ftplib.error_perm:
                return False


class Openvpn(Server):
    """OpenVPN has no default settings. This server checks passwords, and makes no tunnel."""

    beacon, group, port = "openvpn", "others", 1194

    def launch(self):
        self.write("/etc/openvpn/check", f'#!/bin/sh\n[ "$password" = "{PASSWORD}" ]\n')
        self.machine.sh(
            "mkdir /dev/net; mknod /dev/net/tun c 10 200; cd /etc/openvpn; chmod +x check;"
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=vpn"
            " -keyout key -out certificate"
        )
        self.as_unit(
            "openvpn",
            *("openvpn", "--status", "/run/status-server.log", "--suppress-timestamps"),
            *("--cd", "/etc/openvpn", "--dev", "tun", "--server", "10.8.0.0", "255.255.255.0"),
            *("--ca", "certificate", "--cert", "certificate", "--key", "key", "--dh", "none"),
            *("--verify-client-cert", "none", "--script-security", "3", "--verb", "3"),
            *("--auth-user-pass-verify", "/etc/openvpn/check", "via-env"),
            "--username-as-common-name",
        )

    def login(self, source, password, user=USER):
        self.write("/run/credentials", f"{user}\n{password}\n")
        client = subprocess.Popen(
            [
                *("nsenter", f"--mount=/proc/{self.machine.pid}/ns/mnt"),
                *(f"--net=/proc/{self.clients.pid}/ns/net", "openvpn", "--client"),
                *("--dev", "null", "--ifconfig-noexec", "--route-noexec", "--lport", "0"),
                *("--remote", self.address, "--local", source, "--ca", "/etc/openvpn/certificate"),
                *("--auth-user-pass", "/run/credentials", "--hand-window", "5", "--tls-exit"),
                *("--ignore-unknown-option", "ifconfig", "--pull-filter", "ignore", "ifconfig"),
            ],
            stdout=subprocess.PIPE,
            text=True,
        )
        with client:
            is_in = any("Initialization Sequence Completed" in line for line in client.stdout)
            client.terminate()
        return is_in


def with_clients(machine, clients, sources):
    """Wires a machine of clients, which has these addresses, to the server's machine."""
    machine.wire(clients, [f"{SERVER}/24"], ["198.18.0.254/24"])
    clients.sh(";".join(f"ip address add {each} dev lo" for each in sources))
    machine.sh("ip route add default via 198.18.0.254")
    return clients
