"""One SSH login to a device: a line goes in, and all up to the next prompt comes back."""

import contextlib
import io
import logging
import re
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sentinel.core.config.yamlfile import read_text
from sentinel.core.secrets.device_output import redact
from sentinel.model.errors import Invalid, Refused, SentinelError, brief
from sentinel.model.kinds import AbsolutePath, Credential, Duration, Kind, Port
from sentinel.model.units import parse_duration

MAX_ANSWER = 16 << 20
_MODE = r"(?:\([^)\n]*\))?[#>]"
#: A warning has the same form, except for its words.
_ERROR_LINE = re.compile(
    r"(?im)^[^\S\n]*+(?:% ?(?!warning|note|access vlan does not exist|\w+-\d-\w+:)\w"
    r"|error:|syntax error|unknown command|missing argument|invalid (?:value|command|ip)"
    r"|command (?:rejected|authorization failed)|rollback failed|.*archive on\b).*"
)
#: Paramiko raises one exception for a refused login, and for one that got no answer.
_NO_ANSWER = re.compile("Authentication timeout|transport shut down")
#: What Junos prints above its prompt.
_ABOVE_PROMPT = re.compile(r"(?:\n(?:\[edit\]|\{\w+(?::\w+)?\}(?:\[edit\])?|# commit conf.*|))*\Z")


def _parse_timer(value: object) -> float:
    if not 60 <= (seconds := parse_duration(value)) <= 7200:
        raise Invalid("a device's timer runs for 1m to 2h")
    return seconds


Timer = Annotated[float, Kind("duration, 1m to 2h", _parse_timer)]


class Settings(msgspec.Struct, kw_only=True):
    """A device's entry under `proxies`."""

    os: Literal["ios", "nxos", "junos", "eos", "frr"]
    host: str
    port: Port = 22
    username: str
    password: Credential | None = None
    private_key: Credential | None = None
    enable_password: Credential | None = None
    known_hosts: AbsolutePath | None = None
    timeout: Duration = 30
    revert_in: Timer = 300
    #: By default, a device is saved if it can show whether others have unsaved changes.
    save: bool | None = None
    check_every: Duration = 60


class Unreachable(SentinelError):
    """The device gave no answer. It is not Transient, since retries would hide a wrong address."""


class LoginRefused(SentinelError):
    """The device refused the user name, the password or the key."""


class Rejected(SentinelError):
    """The device refused a command. The session can still be used."""


def check_line(line: str) -> str:
    """Refuse control characters and question marks, on which a terminal acts at once."""
    if not line.isprintable() or "?" in line or not line.strip():
        hint = "a command is one line, with no control character or question mark"
        raise Invalid(f"{brief(redact(line))} cannot be typed at a device", hint=hint)
    return line.strip()


def private_key(text: str) -> Any:
    import paramiko

    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with contextlib.suppress(paramiko.SSHException, ValueError):
            return kind.from_private_key(io.StringIO(text))
    raise Invalid("private_key is not an SSH key without a passphrase", hint="use {file: PATH}")


def strict_client(known_hosts: Path) -> Any:
    """Return an SSH client that accepts only the host keys in one file.

    Paramiko's own reader fails on a line with a marker, and misreads one after a BOM.
    """
    import paramiko
    from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(paramiko.RejectPolicy())
    text = read_text(known_hosts) if known_hosts.exists() else ""
    lines = [words for line in text.splitlines() if len(words := line.split()) > 2]
    revoked = {word for words in lines if words[0] == "@revoked" for word in words[3:4]}
    for words in lines:
        if words[0].startswith(("#", "@")) or words[2] in revoked:
            continue
        with contextlib.suppress(InvalidHostKey, paramiko.SSHException, ValueError):
            if entry := HostKeyEntry.from_line(" ".join(words)):
                for name in entry.hostnames:
                    client.get_host_keys().add(name, words[1], entry.key)
    return client


def _login_failure(error: Exception, settings: Settings) -> SentinelError:
    import paramiko

    endpoint, cause = f"{settings.host} port {settings.port}", error.__context__ or error
    if isinstance(cause, paramiko.BadHostKeyException):
        return Refused(
            f"the host key of {endpoint} has changed",
            hint=f"if you know why, replace its line in {settings.known_hosts}",
        )
    if "not found in known_hosts" in str(cause):
        return Refused(
            f"the host key of {endpoint} is not known",
            hint=f"check the key, and add it to {settings.known_hosts}",
        )
    if isinstance(cause, paramiko.AuthenticationException):
        if _NO_ANSWER.search(str(cause)):
            return Unreachable(f"{endpoint} did not answer the login of {settings.username}")
        return LoginRefused(f"{endpoint} refused the login of {settings.username}")
    reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
    return Unreachable(f"cannot reach {endpoint}: {redact(reason)}")


class Session:
    """One login to a device, through Netmiko."""

    def __init__(self, settings: Settings, driver: str) -> None:
        import netmiko

        # Paramiko would log a traceback for each failure that it also raises.
        logging.getLogger("paramiko").setLevel(logging.CRITICAL)
        self._settings, timeout = settings, settings.timeout
        self._link: Any = netmiko.ConnectHandler(
            device_type=driver,
            host=settings.host,
            port=settings.port,
            username=settings.username,
            password=settings.password,
            pkey=private_key(settings.private_key) if settings.private_key else None,
            secret=settings.enable_password or "",
            ssh_strict=True,
            conn_timeout=timeout,
            auth_timeout=timeout,
            banner_timeout=timeout,
            auto_connect=False,
        )
        client = strict_client(Path(str(settings.known_hosts)))
        self._link._build_ssh_client = lambda: client  # type: ignore[method-assign]
        try:
            self._link._open()
            self._link.ansi_escape_codes = True
            if settings.enable_password:
                self._link.enable()
        except Exception as error:
            self.close()
            raise _login_failure(error, settings) from None
        self._name: str = self._link.base_prompt
        #: The end of the last prompt, such as `(config-if)#`.
        self.mode = ""

    def _read_answer(self, echo: str, prompt: str) -> str:
        """Read all between the command's echo and the end of the prompt."""
        deadline, text, echoed = time.monotonic() + self._settings.timeout, "", False
        while time.monotonic() < deadline:
            chunk = str(self._link.read_channel())
            text += chunk
            if len(text) > MAX_ANSWER:
                self.close()
                raise SentinelError(f"{self._settings.host} answered with more than 16 MiB")
            if not echoed and (echoed := echo in text):
                text = text.partition(echo)[2]
            if echoed and re.search(prompt, text[-300:]):
                return text
            if not chunk:
                if not self.is_open:
                    break
                time.sleep(0.005)
        raise EOFError

    def ask(self, line: str) -> str:
        """Send a line and return the answer, even if that is an error message."""
        from netmiko.exceptions import NetmikoBaseException
        from paramiko import SSHException

        line = check_line(line)
        # A listing may hold what looks like a prompt; any other command may rename the device.
        name = re.escape(self._name[:16]) if line.startswith("sh") else r"\w"
        try:
            self._link.write_channel(line + "\n")
            text = self._read_answer(line[:30].strip(), rf"\n\r?{name}[\w.@:/-]*{_MODE} ?\Z")
        except (NetmikoBaseException, SSHException, OSError, EOFError):
            self.close()
            problem = f"{self._settings.host} gave no prompt after {brief(redact(line))}"
            raise Unreachable(problem) from None
        body, _, prompt = text.rpartition("\n")
        self._name, self.mode, _ = re.split(f"({_MODE})", prompt.strip())
        return (body[:-300] + _ABOVE_PROMPT.sub("", body[-300:])).partition("\n")[2]

    def run(self, line: str) -> str:
        answer = self.ask(line)
        # Further down in a listing, such words belong to a banner or a log.
        head = "\n".join(answer.split("\n")[:3]) if line.startswith("sh") else answer
        if complaint := _ERROR_LINE.search(head):
            # A complaint may quote the secret alone.
            why = f": {redact(complaint[0].strip())}" if redact(line) == line else ""
            raise Rejected(f"the device refused {brief(redact(line), 200)}{why}")
        return answer

    @property
    def is_open(self) -> bool:
        if not (channel := self._link.remote_conn):
            return False
        return bool(channel.recv_ready() or not (channel.closed or channel.eof_received))

    def close(self) -> None:
        """Disconnect without Netmiko's logout, which waits for a device that may be gone."""
        self._link.cleanup = lambda: None
        self._link.disconnect()
