"""Where a file's content comes from: the file server, this host, the web, or a template."""

import hashlib
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import IO, Any, NamedTuple

from sentinel.host.system import web
from sentinel.host.system.file_arguments import check_template_url
from sentinel.model.errors import Invalid, Refused, SentinelError, brief
from sentinel.model.provenance import holds_event_text, holds_host_text
from sentinel.model.values import Data, check_size, to_bytes, to_text
from sentinel.plugin.context import Context
from sentinel.plugin.host import Ownership, RemoteHost
from sentinel.plugin.states import NotYet

_MAX_TEXT_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
_BY_LENGTH = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}


class Digest(NamedTuple):
    algorithm: str
    value: str


def digest_of(chunks: Iterable[bytes], algorithm: str = "sha256") -> Digest:
    if algorithm not in _BY_LENGTH.values():
        raise Invalid(f"there is no hash {brief(algorithm)}", hint="use sha256 or sha512")
    hasher = hashlib.new(algorithm)
    for chunk in chunks:
        hasher.update(chunk)
    return Digest(algorithm, hasher.hexdigest())


class Content(NamedTuple):
    """What a file is to hold. Nothing is fetched until it is needed."""

    #: Returns the hash, without fetching the content where that is possible.
    digest: Callable[[], Digest]
    chunks: Callable[[], Iterable[bytes]]
    url: str = ""
    mode: int | None = None

    @classmethod
    def of(cls, data: bytes) -> "Content":
        return cls(lambda: digest_of([data]), lambda: [data])

    def text(self) -> str:
        data = bytearray()
        for chunk in self.chunks():
            data += chunk
            check_size(web.without_secrets(self.url), len(data), _MAX_TEXT_BYTES)
        return to_text(bytes(data))


class _Download:
    """A URL that is fetched once, on first use, into a temporary file."""

    def __init__(self, url: str, verify_ssl: bool) -> None:
        self._url, self._verify_ssl = url, verify_ssl
        self._file: IO[bytes] | None = None

    def fetch(self) -> IO[bytes]:
        import tempfile

        if self._file is None:
            # /tmp is often kept in memory.
            folder = "/var/tmp" if os.access("/var/tmp", os.W_OK) else None
            file = tempfile.SpooledTemporaryFile(8 * _CHUNK_BYTES, dir=folder)  # noqa: SIM115
            weakref.finalize(self, file.close)
            for chunk in web.download(self._url, verify=self._verify_ssl):
                file.write(chunk)
            self._file = file
        return self._file

    def chunks(self) -> Iterator[bytes]:
        (file := self.fetch()).seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _remote_download(host: RemoteHost, url: str, verify_ssl: bool) -> Callable[[], Iterator[bytes]]:
    """Have a remote host fetch the URL, so that it resolves there and takes no room here."""

    @cache
    def copy() -> str:
        path = f"{host.scratch()}/download-{os.urandom(8).hex()}"
        try:
            host.write(path, host.download(url, verify=verify_ssl), Ownership(mode=0o600))
        except SentinelError as error:
            raise SentinelError(f"{web.without_secrets(url)}: {error.message}") from None
        return path

    return lambda: host.chunks(copy())


def _locate(ctx: Context, url: str, verify_ssl: bool) -> Content | None:
    if url.startswith("salt://"):
        if not (served := ctx.files.find(url, ctx.scope.saltenv)):
            return None
        return Content(lambda: Digest("sha256", served.sha256), served.chunks, url, served.mode)
    if web.is_web(url):
        if isinstance(ctx.host, RemoteHost):
            chunks = _remote_download(ctx.host, url, verify_ssl)
        else:
            chunks = _Download(url, verify_ssl).chunks
        return Content(lambda: digest_of(chunks()), chunks, url)
    if not (path := url.removeprefix("file://")).startswith("/"):
        hint = "use salt://, https://, http:// or an absolute path"
        raise Invalid(f"{brief(url)} is not a source that can be read", hint=hint)
    if not (found := ctx.host.stat(path)):
        return None
    read = partial(ctx.host.chunks, path)
    return Content(lambda: digest_of(read()), read, url, found.mode)


def parse_digest(text: str) -> Digest | None:
    """Parse `sha256=HEX`, or the digits alone."""
    named, _, value = text.strip().lower().rpartition("=")
    algorithm = _BY_LENGTH.get(len(value))
    if algorithm and named in ("", algorithm) and re.fullmatch("[0-9a-f]+", value):
        return Digest(algorithm, value)
    return None


def listed_digest(listing: str, names: Sequence[str]) -> Digest | None:
    """Find in a checksum file the hash of the first of `names` there, or else its only hash."""
    by_name: dict[str, Digest] = {}
    for line in listing.splitlines():
        words = [word.strip("*()") for word in line.split()]
        if digest := next(filter(None, map(parse_digest, words)), None):
            by_name.update((os.path.basename(word), digest) for word in words)
    only = next(iter(by_name.values())) if len(set(by_name.values())) == 1 else None
    return next((by_name[name] for name in map(os.path.basename, names) if name in by_name), only)


def _find_digest(ctx: Context, source_hash: str, names: Sequence[str], verify_ssl: bool) -> Digest:
    if "://" in source_hash or source_hash.startswith("/"):
        listing = find_source(ctx, source_hash, verify_ssl=verify_ssl).text()
        if digest := listed_digest(listing, names):
            return digest
        raise SentinelError(
            f"{web.without_secrets(source_hash)} has no hash for {os.path.basename(names[0])}",
            hint="set source_hash_name to the name that it lists",
        )
    if digest := parse_digest(source_hash):
        return digest
    hint = "use sha256=HEX, or a list's URL"
    raise Invalid(f"source_hash {brief(source_hash)} is not a hash", hint=hint)


def _with_hash_check(content: Content, expected: Digest) -> Content:
    def chunks() -> Iterator[bytes]:
        if (actual := digest_of(content.chunks(), expected.algorithm)) != expected:
            raise SentinelError(
                f"{web.without_secrets(content.url)} has the {actual.algorithm} {actual.value},"
                f" but source_hash gives {expected.value}"
            )
        yield from content.chunks()

    return content._replace(digest=lambda: expected, chunks=chunks)


def first_source(
    ctx: Context,
    sources: Sequence[tuple[str, str | None]],
    source_hash: str | None = None,
    *,
    hash_names: Sequence[str] = (),
    skip_verify: bool = False,
    verify_ssl: bool = True,
) -> Content:
    """Return the first source that exists. One from the web needs a hash, or `skip_verify`."""
    for position, (url, own_hash) in enumerate(sources, 1):
        wanted_hash = None if skip_verify else own_hash or source_hash
        if web.is_web(url) and not (wanted_hash or skip_verify):
            hint = "give source_hash, or set skip_verify"
            raise Invalid(f"{web.without_secrets(url)} cannot be verified", hint=hint)
        if not (content := _locate(ctx, url, verify_ssl)):
            continue
        if web.is_web(url) and position < len(sources):
            try:
                content.digest()
            except SentinelError:
                continue
        if not wanted_hash:
            return content
        names = [*hash_names, url.partition("?")[0]]
        return _with_hash_check(content, _find_digest(ctx, wanted_hash, names, verify_ssl))
    urls = [web.without_secrets(url) for url, _ in sources]
    if all(url.startswith("salt://") for url in urls):
        raise SentinelError(f"not found in the environment {ctx.scope.saltenv}: {', '.join(urls)}")
    raise NotYet(f"the source was not found: {', '.join(urls)}")


def find_source(ctx: Context, url: str, source_hash: str = "", verify_ssl: bool = True) -> Content:
    """Return one source, which is verified only if a hash is given."""
    sources = [(url, source_hash)]
    return first_source(ctx, sources, skip_verify=not source_hash, verify_ssl=verify_ssl)


def check_template_origin(ctx: Context, url: str) -> None:
    if isinstance(ctx.host, RemoteHost) and url and not url.startswith("salt://"):
        raise Refused(
            f"{web.without_secrets(url)} would come from the host, and run in the master",
            hint="serve the template from salt://",
        )


def check_template_text(text: Any) -> None:
    if holds_event_text(text):
        raise Refused("an event's text cannot be part of a template", hint="pass it in context")
    if holds_host_text(text):
        raise Refused("the host's answer cannot be part of a template", hint="pass it in context")


def render_source(ctx: Context, content: Content, variables: Data, *layers: Data | None) -> str:
    """Run a source as a template. A layer's keys replace those before it, and `variables`."""
    check_template_url(content.url)
    check_template_origin(ctx, content.url)
    source, url = content.text(), web.without_secrets(content.url)
    return render_text(ctx, source, url, {"source": url, **variables}, *layers)


def render_text(ctx: Context, text: str, name: str, variables: Data, *layers: Data | None) -> str:
    check_template_text(text)
    merged = {key: value for layer in filter(None, layers) for key, value in layer.items()}
    return ctx.render(text, name, {"saltenv": ctx.scope.saltenv, **variables, **merged})


def encode(text: str, encoding: str | None, errors: str = "strict") -> bytes:
    try:
        return text.encode(encoding, errors) if encoding else to_bytes(text)
    except (LookupError, UnicodeError) as error:
        raise Invalid(f"the text cannot be written as {encoding}: {error}") from None
