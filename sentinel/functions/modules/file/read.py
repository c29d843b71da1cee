"""Reads files and their attributes, and takes paths apart."""

import errno
import os
import re
from typing import Any

from sentinel.host.system.commands import Program
from sentinel.host.system.file_arguments import AnyPath, Flags, Regex, compile_regex, octal
from sentinel.host.system.file_sources import digest_of
from sentinel.host.system.file_tree import group_name, is_folder, user_name
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import Data, to_text
from sentinel.plugin.context import Context
from sentinel.plugin.functions import Exited, function
from sentinel.plugin.host import FileInfo


def _stat(ctx: Context, path: str, follow: bool) -> FileInfo:
    if not (found := ctx.host.stat(path, follow=follow)):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
    return found


@function("reads", in_pillar=True, example="file.file_exists /etc/passwd")
def file_exists(ctx: Context, path: AnyPath) -> bool:
    """Return whether the path is a regular file, or a link to one."""
    return (found := ctx.host.stat(path)) is not None and found.kind == "file"


@function("reads", in_pillar=True, example="file.directory_exists /etc")
def directory_exists(ctx: Context, path: AnyPath) -> bool:
    """Return whether the path is a folder, or a link to one."""
    return is_folder(ctx.host, path)


@function("reads", example="file.is_link /etc/localtime")
def is_link(ctx: Context, path: AnyPath) -> bool:
    """Return whether the path is a symbolic link."""
    return (found := ctx.host.stat(path, follow=False)) is not None and found.kind == "link"


@function("reads", example="file.readlink /etc/localtime")
def readlink(ctx: Context, path: AbsolutePath, canonicalize: bool = False) -> str:
    """Return what a link points to, or with `canonicalize`, where it leads in the end."""
    if _stat(ctx, path, False).kind != "link":
        raise SentinelError(f"{path} is not a symbolic link")
    return ctx.host.real_path(path) if canonicalize else ctx.host.link_target(path)


@function("reads", example="file.readdir /etc/ssh")
def readdir(ctx: Context, path: AbsolutePath) -> list[str]:
    """List the names in a folder, including `.` and `..`."""
    return [".", "..", *ctx.host.names_in(path)]


@function("reads", secret_return=True, example="file.read /etc/hostname")
def read(ctx: Context, path: AbsolutePath, binary: bool = False) -> str | bytes:
    """Return a file's content."""
    return ctx.host.read(path) if binary else to_text(ctx.host.read(path))


@function("reads", example="file.contains /etc/hosts localhost")
def contains(ctx: Context, path: AbsolutePath, text: str) -> bool:
    """Return whether a file exists and holds the text."""
    return ctx.host.exists(path) and text.strip() in to_text(ctx.host.read(path))


@function("reads", example="file.contains_regex /etc/ssh/sshd_config '^Port '")
def contains_regex(ctx: Context, path: AbsolutePath, regex: Regex, lchar: str = "") -> bool:
    """Return whether a file exists and has a matching line. A leading `lchar` is ignored."""
    pattern = compile_regex(regex)
    lines = to_text(ctx.host.read(path)).splitlines(True) if ctx.host.exists(path) else []
    return any(pattern.search(line.lstrip(lchar)) for line in lines)


@function("reads", example="file.search /etc/fstab '^/swap'")
def search(
    ctx: Context,
    path: AbsolutePath,
    pattern: Regex,
    flags: Flags = re.MULTILINE.value,
    *,
    ignore_if_missing: bool = False,
    multiline: bool = False,
) -> bool:
    """Return whether a regular expression matches anywhere in a file."""
    if ignore_if_missing and not ctx.host.exists(path):
        return False
    regex = compile_regex(pattern, flags | (re.MULTILINE if multiline else 0))
    return bool(regex.search(to_text(ctx.host.read(path))))


# grep opens files by itself, so it could get past the checks of a policy.
@function(
    "reads",
    secret_return=True,
    policy="by name",
    reads_paths=("path",),
    example="file.grep /etc/passwd root",
)
def grep(ctx: Context, path: AbsolutePath, pattern: Regex, *opts: Program) -> Exited:
    """Run grep with options such as -i; return its pid, retcode, stdout and stderr."""
    options = [word for option in opts for word in option.split()]
    if not all(option.lstrip().startswith("-") for option in opts):
        raise Invalid("each option must start with -")
    done = ctx.host.run(["grep", *options, "-e", pattern, "--", path])
    report = done._replace(stdout=done.stdout.rstrip(), stderr=done.stderr.rstrip())
    return Exited(report._asdict(), done.retcode)


@function("reads", example="file.stats /etc/shadow")
def stats(
    ctx: Context, path: AbsolutePath, hash_type: str | None = None, follow_symlinks: bool = True
) -> Data:
    """Return a file's type, owner, mode, size and times, and with `hash_type`, its `sum`."""
    found = _stat(ctx, path, follow_symlinks)
    report: dict[str, Any] = found._asdict()
    report.update(
        type=report.pop("kind").replace("directory", "dir"),
        user=user_name(ctx.host, found.uid),
        group=group_name(ctx.host, found.gid),
        mode=octal(found.mode),
        target=ctx.host.real_path(path),
    )
    if hash_type:
        report["sum"] = digest_of(ctx.host.chunks(path), hash_type).value
    return report


@function("reads", example="file.get_hash /usr/sbin/sshd")
def get_hash(ctx: Context, path: AbsolutePath, form: str = "sha256") -> str:
    """Return a file's hash, in hexadecimal."""
    return digest_of(ctx.host.chunks(path), form).value


@function("reads", example="file.get_mode /etc/shadow")
def get_mode(ctx: Context, path: AbsolutePath, follow_symlinks: bool = True) -> str:
    """Return a file's mode, such as 0640."""
    return octal(_stat(ctx, path, follow_symlinks).mode)


@function("reads", example="file.get_user /etc/shadow")
def get_user(ctx: Context, path: AbsolutePath, follow_symlinks: bool = True) -> str | int:
    """Return the name of a file's owner, or the id if it has no name."""
    return user_name(ctx.host, _stat(ctx, path, follow_symlinks).uid)


@function("reads", example="file.get_group /etc/shadow")
def get_group(ctx: Context, path: AbsolutePath, follow_symlinks: bool = True) -> str | int:
    """Return the name of a file's group, or the id if it has no name."""
    return group_name(ctx.host, _stat(ctx, path, follow_symlinks).gid)


@function("reads", in_pillar=True, example="file.dirname /etc/ssh/sshd_config")
def dirname(ctx: Context, path: str) -> str:
    """Return a path without its last part."""
    return os.path.dirname(path)


@function("reads", in_pillar=True, example="file.basename /etc/ssh/sshd_config")
def basename(ctx: Context, path: str) -> str:
    """Return a path's last part."""
    return os.path.basename(path)


@function("reads", in_pillar=True, example="file.join /etc ssh sshd_config")
def join(ctx: Context, first: str, *args: str) -> str:
    """Join parts into one path."""
    return os.path.join(first, *args)


@function("reads", example="file.normpath /etc/ssh/../hosts")
def normpath(ctx: Context, path: str) -> str:
    """Return a path without `.`, `..` or doubled slashes."""
    return os.path.normpath(path)
