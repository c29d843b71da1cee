"""Users and groups, through the shadow tools."""

from collections.abc import Mapping
from typing import Annotated, Any

from sentinel.host.system.names import matching
from sentinel.host.system.programs import read_lines, run
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import between
from sentinel.model.values import Data
from sentinel.plugin.host import Account, Group, Host

_FIELD = r"[^:\x00-\x1f\x7f]*"
Id = Annotated[int, between(0, 2**32 - 2)]
GroupOrId = Annotated[str, matching("group", r"\w[\w.@-]{0,63}\$?", "give a name or a number")]
AccountPath = Annotated[
    str, matching("path", f"/{_FIELD}", "give an absolute path with no colon", "path")
]
Detail = Annotated[str, matching("detail", _FIELD, "take colons and line breaks out")]

#: The parts of the comment field, in their order.
DETAILS = ("fullname", "roomnumber", "workphone", "homephone", "other")


def require_account(host: Host, name: str) -> Account:
    if not (account := host.account(name)):
        raise SentinelError(f"there is no user {name}")
    return account


def find_group(host: Host, name_or_id: str) -> Group | None:
    return host.group(int(name_or_id) if name_or_id.isdigit() else name_or_id)


def database(host: Host, name: str) -> list[list[str]]:
    """Return the rows of `passwd` or `group`, from every source that can list them."""
    return [row.split(":") for row in run(host, "getent", name).stdout.split("\n") if row]


def memberships(host: Host, user: str) -> set[str]:
    """Return a user's groups in /etc/group, which are the only ones that usermod can change."""
    rows = (line.split(":") for line in read_lines(host, "/etc/group"))
    return {row[0] for row in rows if user in row[-1].split(",")}


def details_of(gecos: str) -> dict[str, str]:
    parts = [*gecos.split(",", len(DETAILS) - 1), *[""] * len(DETAILS)]
    return dict(zip(DETAILS, parts, strict=False))


def gecos_of(details: Mapping[str, Any]) -> str:
    return ",".join(details.get(key) or "" for key in DETAILS).rstrip(",")


def user_info(host: Host, name: str) -> Data:
    if not (account := host.account(name)):
        return {}
    # `id` fails, though it lists them all, if one of the groups has no name.
    listing = run(host, "id", "--groups", "--name", "--zero", "--", name, ok=(0, 1)).stdout
    return {
        **{key: getattr(account, key) for key in ("name", "uid", "gid", "home", "shell")},
        "passwd": "x",
        "groups": sorted(set(filter(None, listing.split("\0")))),
        **details_of(account.gecos),
    }


def group_info(host: Host, name: str) -> Data:
    return {**group._asdict(), "passwd": "x"} if (group := host.group(name)) else {}


def manage(host: Host, tool: str, name: str, **options: object) -> None:
    """Run useradd or a similar tool. True gives a bare option; None and False give none."""
    words: list[str] = []
    for key, value in options.items():
        if value is not None and value is not False:
            text = ",".join(value) if isinstance(value, list) else str(value)
            words += [f"--{key.replace('_', '-')}", *([] if value is True else [text])]
    run(host, tool, *words, "--", name)


def add_user(
    host: Host, name: str, createhome: bool, usergroup: bool | None, **options: object
) -> None:
    if options.get("gid") is None:
        # useradd will not make the user's own group if it is there already.
        if usergroup is not False and host.group(name):
            options["gid"] = name
        elif usergroup is not None:
            options["user_group" if usergroup else "no_user_group"] = True
    manage(host, "useradd", name, create_home=createhome, no_create_home=not createhome, **options)


def delete_user(host: Host, name: str, remove: bool, force: bool) -> None:
    if require_account(host, name).uid == 0 and (name == "root" or remove):
        raise SentinelError(f"{name} has the id 0, and may share root's home")
    manage(host, "userdel", name, remove=remove, force=force)


def set_members(host: Host, group: str, members: list[str]) -> None:
    run(host, "gpasswd", "--members", ",".join(members), "--", group)
