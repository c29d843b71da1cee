"""The checks of the shipped baseline. Each leaves a stricter setting alone, and suits an image.

With `fix: false`, one that finds drift changes nothing and fails.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from sentinel.host.system import sysctl as kernel
from sentinel.host.system.hardening import settings
from sentinel.host.system.hardening.system_root import SystemRoot
from sentinel.host.system.names import Line, matching
from sentinel.host.system.programs import run
from sentinel.host.system.services import find_service
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import AbsolutePath, Kind, coerce
from sentinel.plugin.context import Context
from sentinel.plugin.host import Ownership
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, state

DEFAULT_SAFETY = Safety(proxies=("image",))

SKIPPED = "Skipped: "
_NUMBER = re.compile(r"[0-9]*\.?[0-9]+")
_OWN_SYSCTLS = "/etc/sysctl.d/99-zz-hardening.conf"


def _parse_value(value: object) -> str:
    """YAML reads an unquoted `no` as false."""
    return ("yes" if value else "no") if isinstance(value, bool) else str(coerce(value, Line))


Value = Annotated[Any, Kind("a number or text", _parse_value, "fixed")]
Key = Annotated[str, matching("setting", r"\w+", "use letters, digits and _", "fixed")]
Mode = Annotated[str, matching("mode", r"[0-7]{3,4}", "write it like '0640'", "fixed")]


def _meets(found: str | None, value: str, also: list[str] | None, least: int | None = None) -> bool:
    if found is None:
        return False
    if least is not None and _NUMBER.fullmatch(found) and _NUMBER.fullmatch(value):
        return least <= float(found) <= float(value)
    return found.lower().split() in [each.lower().split() for each in (value, *(also or ()))]


def _by_hand(summary: str) -> Change:
    def refuse() -> None:
        raise SentinelError("this is left to a person")

    return Change(f"{summary}, by hand", {}, refuse)


def _change(
    what: str, found: object, wanted: object, apply: Callable[[], object], fix: bool
) -> Change:
    summary = f"set {what} to {wanted} (found: {'nothing' if found is None else found})"
    shown = {what: {"old": found, "new": wanted}}
    return Change(summary, shown, apply) if fix else _by_hand(summary)


@state(example="hardening.skipped sshd-x11")
def skipped(ctx: Context, name: str) -> Changes:
    """Stand in for a control that pillar has switched off."""
    yield f"{SKIPPED}switched off in pillar"


@state(example="hardening.sshd X11Forwarding value=no")
def sshd(
    ctx: Context,
    name: Key,
    value: Value,
    also: list[Value] | None = None,
    least: int | None = None,
    default: Value | None = None,
    fix: bool = True,
) -> Changes:
    """Keep an sshd setting at `value`, one of `also`, or a number from `least` up to `value`.

    `default` is what sshd does where it is not set. No file that `sshd -t` refuses is put in place.
    """
    root = SystemRoot(ctx)
    if not (root.program("sshd") and root.stat(settings.SSHD_CONFIG)):
        yield f"{SKIPPED}sshd is not installed"
        return
    found = [each for each in settings.sshd_settings(root) if each.key == name.lower()]
    first = next((each for each in found if not each.is_conditional), None)
    if not _meets(now := first.value if first else default, value, also, least):
        save = partial(settings.assign_sshd, root, name, value, first)
        yield _change(name, now, value, save, fix)
    for each in found:
        if each.is_conditional and not _meets(each.value, value, also, least):
            yield _by_hand(f"take {name} {each.value} out of Match at {each.file}:{each.line}")


@state(example="hardening.sysctl net.ipv4.tcp_syncookies value=1")
def sysctl(
    ctx: Context,
    name: kernel.Parameter,
    value: Value,
    also: list[Value] | None = None,
    fix: bool = True,
) -> Changes:
    """Keep a kernel parameter at `value` or one of `also`: at boot, and on a running host now."""
    root, host = SystemRoot(ctx), ctx.host
    if root.is_live:
        if not kernel.has(host, name):
            yield f"{SKIPPED}this kernel has no {name}"
            return
        if _meets(now := kernel.current(host, name), value, also):
            value, also = now, [value, *(also or ())]  # A stricter one is what gets saved.
        else:
            yield _change(name, now, value, partial(kernel.assign, host, name, value), fix)
    saved, file = settings.sysctl_at_boot(root, name)
    if not _meets(saved, value, also):
        file = file if file.startswith("/etc/") else _OWN_SYSCTLS
        spelling = re.compile(rf"\s*-?{name.replace('.', '[./]')}\s*=")
        lines = [line for line in root.lines(file) if not spelling.match(line)]
        save = partial(root.write, file, [*lines, f"{name} = {value}"])
        yield _change(f"{name} at boot", saved, value, save, fix)


@state(example="hardening.sudo_default use_pty")
def sudo_default(
    ctx: Context,
    name: Key,
    value: Value = "yes",
    least: int | None = None,
    default: Value | None = None,
    fix: bool = True,
) -> Changes:
    """Set one of sudo's Defaults for all users. No file that `visudo` refuses is put in place."""
    root = SystemRoot(ctx)
    if not root.stat(settings.SUDOERS):
        yield f"{SKIPPED}sudo is not installed"
    elif not _meets(now := settings.sudo_default(root, name) or default, value, None, least):
        entry = {"yes": name, "no": f"!{name}"}.get(value, f"{name}={value}")
        lines = [*root.lines(settings.SUDOERS), f"Defaults {entry}"]
        save = partial(root.replace, settings.SUDOERS, lines, partial(root.run, "visudo", "-cf"))
        yield _change(name, now, value, save, fix)


@state(example="hardening.sudo_asks_password sudo")
def sudo_asks_password(ctx: Context, name: str, allow: list[str] | None = None) -> Changes:
    """Report who may use sudo without a password, except those in `allow`. It changes nothing."""
    root = SystemRoot(ctx)
    if not root.stat(settings.SUDOERS):
        yield f"{SKIPPED}sudo is not installed"
    for file, line in settings.sudoers_lines(root):
        who = line.split()[0]
        is_allowed = who.removeprefix("Defaults:") in (allow or ())
        if re.search(r"\bNOPASSWD\s*:|!\s*authenticate\b", line) and not is_allowed:
            yield _by_hand(f"require a password of {who} in {file}")


@state(example="hardening.permissions shadow paths=/etc/shadow mode=0640")
def permissions(
    ctx: Context,
    name: str,
    paths: list[AbsolutePath],
    mode: Mode,
    groups: list[str] | None = None,
    obeyed: bool = False,
    fix: bool = True,
) -> Changes:
    """Keep files owned by root, in root's group or one of `groups`, with no right beyond `mode`.

    sudo and cron ignore a file that others can write, and would obey it once its mode was fixed.
    So with `obeyed`, such a file is left for a person to review.
    """
    root = SystemRoot(ctx)
    known = (line.split(":") for line in root.lines("/etc/group"))
    gids = [int(row[2]) for row in known if len(row) > 2 and row[0] in (groups or ())] + [0]
    found = {path: root.stat(path) for pattern in paths for path in root.matching(pattern)}
    if not found:
        yield f"{SKIPPED}there is no such file"
    for path, now in found.items():
        if not now or now.kind == "other":
            continue
        wanted = Ownership(0, now.gid if now.gid in gids else gids[0], now.mode & int(mode, 8))
        if obeyed and (now.uid or now.mode & 0o022):
            yield _by_hand(f"look at {path}, which others can write, and correct it")
        elif (old := (now.uid, now.gid, now.mode)) != wanted:
            apply = partial(ctx.host.set_ownership, root.path(path), wanted)
            form = "{}:{} {:04o}"
            yield _change(path, form.format(*old), form.format(*wanted), apply, fix)


@state(example="hardening.accounts empty-password")
def accounts(
    ctx: Context,
    name: Literal["second-root", "shared-uid", "empty-password", "unshadowed"],
    allow: list[str] | None = None,
) -> Changes:
    """Report local accounts with this fault. It changes none, as one may be the only login."""
    root = SystemRoot(ctx)

    def rows(file: str) -> list[list[str]]:
        lines = (line for line in root.lines(file) if line.count(":") > 1 and line[0] not in "#+-")
        return [line.split(":") for line in lines]

    users, shadows = rows("/etc/passwd"), rows("/etc/shadow")
    roots = [row for row in users if not row[2].strip("0") and row[0] != "root"]
    uids = Counter(row[2].lstrip("0") for row in users)
    remedy, faulty = {
        "second-root": ("take uid 0 from", roots),
        "shared-uid": ("give separate uids to", [r for r in users if uids[r[2].lstrip("0")] > 1]),
        "empty-password": ("lock or give a password to", [r for r in users + shadows if not r[1]]),
        "unshadowed": ("move to /etc/shadow the hash of", [r for r in users if len(r[1]) > 2]),
    }[name]
    if names := sorted({row[0] for row in faulty}.difference(allow or ())):
        yield _by_hand(f"{remedy} {', '.join(names)}")


@state(example="hardening.login_defs ENCRYPT_METHOD value=SHA512")
def login_defs(
    ctx: Context, name: Key, value: Value, also: list[Value] | None = None, fix: bool = True
) -> Changes:
    """Keep a setting in /etc/login.defs at `value` or one of `also`."""
    root, file = SystemRoot(ctx), "/etc/login.defs"
    if not (lines := root.lines(file)):
        yield f"{SKIPPED}there is no {file}"
        return
    matching_lines = [line for line in lines if line.split()[:1] == [name]]
    now = " ".join(matching_lines[-1].split()[1:]) if matching_lines else None
    if not _meets(now, value, also):
        lines = [*(line for line in lines if line not in matching_lines), f"{name} {value}"]
        yield _change(name, now, value, partial(root.write, file, lines), fix)


@state(example="hardening.auditd auditd")
def auditd(ctx: Context, name: str, fix: bool = True) -> Changes:
    """Ensure that auditd is installed and starts at boot, and on a running host, that it runs."""
    root = SystemRoot(ctx)
    if not root.program("auditd"):
        package = "auditd" if root.stat("/etc/debian_version") else "audit"
        yield _by_hand(f"install the package {package}")
    elif root.is_live:
        if not (service := find_service(ctx.host, "auditd")).enabled():
            yield _change("auditd at boot", "off", "on", partial(service.set_enabled, True), fix)
        if not service.active():
            yield _change("auditd", "stopped", "running", partial(service.control, "start"), fix)
    elif not root.matching("/etc/systemd/system/multi-user.target.wants/auditd.service"):

        def enable() -> None:
            run(ctx.host, "systemctl", f"--root={root.path('/')}", "enable", "auditd.service")

        yield _change("auditd at boot", "off", "on", enable, fix)


@state(example="hardening.audit_watch identity paths=/etc/passwd")
def audit_watch(ctx: Context, name: Key, paths: list[AbsolutePath], fix: bool = True) -> Changes:
    """Make auditd record writes to those of these paths that exist, under the key `name`."""
    root = SystemRoot(ctx)
    if not root.program("auditd"):
        yield f"{SKIPPED}auditd is not installed"
        return
    files = root.matching("/etc/audit/rules.d/*.rules")
    rules = (line for file in files for line in root.lines(file))
    watches = (re.match(r"\s*-w\s+(\S+?)/?\s+-p\s+(?=\w*w)(?=\w*a)", line) for line in rules)
    watched = {found[1] for found in watches if found}
    if missing := [path for path in paths if path.rstrip("/") not in watched and root.stat(path)]:
        file = f"/etc/audit/rules.d/50-hardening-{name}.rules"

        def save() -> None:
            added = (f"-w {path} -p wa -k {name}" for path in missing)
            root.write(file, [*root.lines(file), *added], 0o640)
            if root.is_live and find_service(ctx.host, "auditd").active():
                root.run("augenrules", "--load")

        summary = f"watch {', '.join(missing)}"
        yield Change(summary, {"watched": missing}, save) if fix else _by_hand(summary)
