"""Files from the file server, or from the web."""

import os
from typing import Any

from sentinel.host.system import file_tree as tree
from sentinel.host.system.file_arguments import Template, TemplateUrl, Url
from sentinel.host.system.file_content import WriteOptions, apply_changes, find_file, plan_content
from sentinel.host.system.file_sources import Content, digest_of, find_source, render_source
from sentinel.host.system.remote_hosts import work_folder
from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import Data, to_bytes
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.host import UNCHANGED
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


def _in_saltenv(ctx: Context, saltenv: str | None) -> Context:
    return ctx.with_scope(ctx.scope._replace(saltenv=saltenv)) if saltenv else ctx


def _is_missing(ctx: Context, url: str) -> bool:
    if url.startswith("salt://"):
        return ctx.files.find(url, ctx.scope.saltenv) is None
    return url.startswith("/") and not ctx.host.exists(url)


def _save(ctx: Context, content: Content, dest: str, makedirs: bool) -> str:
    if dest.endswith("/") or tree.is_folder(ctx.host, dest):
        dest = os.path.join(dest, os.path.basename(content.url.partition("?")[0]))
    path, found = find_file(ctx.host, dest)
    folders = tree.plan_parent(ctx.host, path, makedirs)
    options = WriteOptions(show_changes=False)
    apply_changes([*folders, *plan_content(ctx, path, found, content, UNCHANGED, options)])
    return dest


def _cache(ctx: Context, content: Content) -> str:
    folder = f"{work_folder(ctx)}/fetched"
    tree.make_private_folder(ctx.host, folder)
    key = digest_of([to_bytes(f"{ctx.scope.saltenv} {content.url}")]).value
    name = os.path.basename(content.url.partition("?")[0]).strip(".") or "index"
    return _save(ctx, content, f"{folder}/{key}/{name}", True)


@function("changes", idempotent=True, example="cp.get_file salt://motd /etc/motd")
def get_file(
    ctx: Context, path: Url, dest: AbsolutePath, saltenv: str | None = None, makedirs: bool = False
) -> str:
    """Copy a file to this host, and return its path there."""
    ctx = _in_saltenv(ctx, saltenv)
    return _save(ctx, find_source(ctx, path), dest, makedirs)


@function("changes", idempotent=True, example="cp.get_dir salt://tools /opt")
def get_dir(ctx: Context, path: Url, dest: AbsolutePath, saltenv: str | None = None) -> list[str]:
    """Copy a folder of the file server into `dest`, and return the files' paths there."""
    ctx = _in_saltenv(ctx, saltenv)
    top, mark, environment = path.removeprefix("salt://").partition("?")
    parent = os.path.dirname(os.path.normpath(f"/{top}"))
    saved = []
    for served in ctx.files.list_files(path, ctx.scope.saltenv):
        content = find_source(ctx, f"salt://{served}{mark}{environment}")
        target = os.path.join(dest, os.path.relpath(f"/{served}", parent))
        saved.append(_save(ctx, content, target, makedirs=True))
    return saved


@function("reads", in_pillar=True, secret_return=True, example="cp.get_file_str salt://motd")
def get_file_str(ctx: Context, path: Url, saltenv: str | None = None) -> str | bool:
    """Return a file's text, or false if there is no such file."""
    ctx = _in_saltenv(ctx, saltenv)
    return False if _is_missing(ctx, path) else find_source(ctx, path).text()


@function(
    "changes",
    idempotent=True,
    secret_return=True,
    example="cp.get_url https://example.com/a.gz /tmp/a.gz",
)
def get_url(
    ctx: Context,
    path: Url,
    dest: AbsolutePath | None = "",
    saltenv: str | None = None,
    makedirs: bool = False,
    source_hash: Url = "",
) -> str:
    """Download to `dest`, or by default to the cache. With a null `dest`, return the text."""
    ctx = _in_saltenv(ctx, saltenv)
    content = find_source(ctx, path, source_hash)
    if dest is None:
        return content.text()
    return _save(ctx, content, dest, makedirs) if dest else _cache(ctx, content)


@function("changes", idempotent=True, example="cp.get_template salt://motd.jinja /etc/motd")
def get_template(
    ctx: Context,
    /,
    path: TemplateUrl,
    dest: AbsolutePath,
    template: Template = True,
    saltenv: str | None = None,
    makedirs: bool = False,
    **variables: Any,
) -> str:
    """Render a template into a file. Other arguments become its variables."""
    ctx = _in_saltenv(ctx, saltenv)
    content = find_source(ctx, path)
    if template:
        text = render_source(ctx, content, variables)
        content = Content.of(to_bytes(text))._replace(url=path)
    return _save(ctx, content, dest, makedirs)


@function("changes", idempotent=True, example="cp.cache_file salt://tools/scan.sh")
def cache_file(
    ctx: Context,
    path: Url,
    saltenv: str | None = None,
    source_hash: Url = "",
    verify_ssl: bool = True,
) -> str | bool:
    """Copy a file to this host's cache and return its path, or false if there is no such file."""
    ctx = _in_saltenv(ctx, saltenv)
    if _is_missing(ctx, path):
        return False
    return _cache(ctx, find_source(ctx, path, source_hash, verify_ssl))


@function("reads", example="cp.hash_file salt://motd")
def hash_file(ctx: Context, path: Url, saltenv: str | None = None) -> Data:
    """Return a file's SHA-256, or an empty mapping if there is no such file."""
    if _is_missing(ctx := _in_saltenv(ctx, saltenv), path):
        return {}
    digest = find_source(ctx, path).digest()
    return {"hsum": digest.value, "hash_type": digest.algorithm}


@function("reads", example="cp.list_master prefix=openssh")
def list_master(ctx: Context, saltenv: str | None = None, prefix: Url = "") -> list[str]:
    """List the file server's files whose paths start with `prefix`."""
    paths = ctx.files.list_files(os.path.dirname(prefix), saltenv or ctx.scope.saltenv)
    return [path for path in paths if path.startswith(prefix.lstrip("/"))]


@function("reads", example="cp.list_master_dirs")
def list_master_dirs(ctx: Context, saltenv: str | None = None, prefix: Url = "") -> list[str]:
    """List the file server's folders whose paths start with `prefix`."""
    paths = ctx.files.list_folders(os.path.dirname(prefix), saltenv or ctx.scope.saltenv)
    return [path for path in paths if path.startswith(prefix.lstrip("/"))]


@function("reads", example="cp.list_states")
def list_states(ctx: Context, saltenv: str | None = None) -> list[str]:
    """List the SLS files that can be applied."""
    paths = ctx.files.list_files("", saltenv or ctx.scope.saltenv)
    stems = (path.removesuffix(".sls") for path in paths if path.endswith(".sls"))
    return sorted({stem.removesuffix("/init").replace("/", ".") for stem in stems})
