"""Streamed responses: live events, exports, evidence, and operations for a remote command line."""

import csv
import io
import re
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing, suppress
from functools import partial

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from sentinel.bus.control_socket import KEEP_ALIVE, MAX_REQUEST_BYTES, Ask, End, Item, frame
from sentinel.bus.wire import MALFORMED
from sentinel.control.eventlog import log
from sentinel.master.api.authentication import Authenticator, read_body
from sentinel.master.api.errors import HttpError, error_response
from sentinel.master.api.handlers import arguments_of
from sentinel.master.api.routes import NewDrill
from sentinel.master.operations import evidence, feeds, report
from sentinel.master.operations.arguments import QueryText, Text, When
from sentinel.master.operations.events import position_since
from sentinel.master.operations.table import admit, perform
from sentinel.master.reports.outline import outline
from sentinel.master.reports.page import html_page
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.names import Principal
from sentinel.model.values import Data, normalise, spreadsheet_cell, to_json
from sentinel.remote.report_shapes import Report

MAX_STREAMS, MAX_STREAMS_OF_A_USER = 64, 16
MAX_EXPORTED = 100_000
_COLUMNS = ("id", "time", "origin", "tag", "cause")
_CUT_OFF = b'"The export was cut off: the token has ended, or the master is stopping."\r\n'
Chunks = Generator[bytes, None, None]


class Follow(msgspec.Struct):
    tag: Text = "*"
    #: `start`, an event's id or a duration.
    since: Text | None = None


class Export(msgspec.Struct):
    q: QueryText | None = None
    tag: Text | None = None
    origin: Text | None = None
    address: Text | None = None
    text: Text | None = None
    since: When | None = None
    until: When | None = None


class _CutOff(Exception):
    """Breaks the connection off, so that the client does not take a part for the whole."""


class _Stream(StreamingResponse):
    """Calls `on_end` however it ends, even if its body is never started."""

    on_end: Callable[[], object]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with suppress(_CutOff):
                await super().__call__(scope, receive, send)
        finally:
            self.on_end()


class Streams:
    def __init__(
        self, services: Services, authenticator: Authenticator, stopping: threading.Event
    ) -> None:
        self._services, self._authenticator, self._stopping = services, authenticator, stopping
        #: By user. Only the event loop's thread uses it.
        self._open = Counter[str]()

    async def _authorize(self, request: Request, operation: str) -> Principal:
        principal = (await self._authenticator.identify(request)).principal
        await run_in_threadpool(admit, self._services, principal, operation)
        return principal

    def _reserve(self, user: str) -> None:
        if self._open[user] >= MAX_STREAMS_OF_A_USER:
            raise HttpError(429, f"{user} has {MAX_STREAMS_OF_A_USER} streams open already")
        if self._open.total() >= MAX_STREAMS:
            raise HttpError(429, f"{MAX_STREAMS} streams are open already")
        self._open[user] += 1

    def _end(self, user: str, chunks: Chunks) -> None:
        self._open -= Counter([user])
        # Closing may have to undo something, and this task may be cancelled already.
        threading.Thread(target=chunks.close, daemon=True).start()

    async def _stream(
        self,
        request: Request,
        principal: Principal,
        chunks: Chunks,
        kind: str,
        file: str = "",
        cut_off: bytes | None = b"",
    ) -> Response:
        """Stream the chunks. The first is made at once, so that its error sets the HTTP status.

        `cut_off` is sent last if the caller's token ends, or the master stops, before the end.
        If it is None, the connection is broken off then.
        """
        checked = time.monotonic()

        def may_continue() -> bool:
            nonlocal checked
            try:
                if time.monotonic() - checked > 1:
                    checked = time.monotonic()
                    self._authenticator.verify(request)
            except SentinelError:
                return False
            return not self._stopping.is_set()

        def remaining() -> Chunks:
            while may_continue():
                if (chunk := next(chunks, None)) is None:
                    return
                yield chunk
            if cut_off is None:
                raise _CutOff
            yield cut_off

        async def body(chunk: bytes | None) -> AsyncIterator[bytes]:
            rest = remaining()
            while chunk is not None:
                yield chunk
                chunk = await run_in_threadpool(next, rest, None)

        headers = {"Content-Disposition": f'attachment; filename="{file}"'} if file else {}
        self._reserve(principal.name)
        try:
            response = _Stream(body(await run_in_threadpool(next, chunks)), 200, headers, kind)
        except BaseException:
            self._end(principal.name, chunks)
            raise
        response.on_end = partial(self._end, principal.name, chunks)
        return response

    async def events(self, request: Request) -> Response:
        principal = await self._authorize(request, "event.listen")
        args = arguments_of(request, Follow)
        since = request.headers.get("Last-Event-ID") or args.since
        return await self._stream(
            request, principal, self._events(principal, args.tag, since), "text/event-stream"
        )

    def _events(self, principal: Principal, tag: str, since: str | None) -> Chunks:
        # Start at the newest event, so that a client can resume before it has received any.
        newest = [] if since else log.read_back(self._services.store, 0, 1 << 62, 1)
        since = since or (newest[0][1].id if newest else "start")
        pages = perform(self._services, principal, "event.listen", {"pattern": tag, "since": since})
        opening = f"id: {since}\n\n" if re.fullmatch("start|[0-9a-f]{32}", since) else ":\n\n"
        if since != "start":
            position_since(self._services.store, since)
        yield opening.encode()
        for page in pages:
            has_gap = page and page["gap"] and since != "start"
            parts = ["event: gap\ndata: {}\n\n"] if has_gap else []
            parts += [
                f"id: {each['id']}\ndata: {to_json(each)}\n\n"
                for each in (page["events"] if page else ())
            ]
            yield "".join(parts).encode() or b":\n\n"

    async def export(self, request: Request) -> Response:
        principal = await self._authorize(request, "event.search")
        args = arguments_of(request, Export)
        rows = self._rows(principal, {**msgspec.structs.asdict(args), "limit": 500})
        return await self._stream(
            request, principal, rows, "text/csv; charset=utf-8", "events.csv", _CUT_OFF
        )

    def _rows(self, principal: Principal, query: Data) -> Chunks:
        rows, count = [[*_COLUMNS, "data"]], 0
        while count < MAX_EXPORTED:
            (page,) = perform(self._services, principal, "event.search", query)
            rows += [
                [*(each[name] or "" for name in _COLUMNS), to_json(each["data"])]
                for each in page["items"]
            ]
            writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
            writer.writerows(map(spreadsheet_cell, row) for row in rows)
            yield text.getvalue().encode()
            if page["next"] is None:
                return
            rows, count, query["cursor"] = [], count + len(page["items"]), page["next"]
        note = f"The export stops after {count:,} events. Set until to get earlier ones."
        yield f'"{note}"\r\n'.encode()

    async def report_page(self, request: Request) -> Response:
        """It is sent as a download, since the API's content security policy forbids its styles."""
        principal = await self._authorize(request, "report")
        since = arguments_of(request, report.Since).since

        def page() -> Chunks:
            (figures,) = perform(self._services, principal, "report", {"since": since})
            yield html_page(outline(msgspec.convert(figures, Report))).encode()

        return await self._stream(request, principal, page(), "text/html", "sentinel-report.html")

    async def archive(self, request: Request) -> Response:
        principal = await self._authorize(request, "evidence.get")
        args = arguments_of(request, evidence.One)

        def pieces() -> Chunks:
            replies = perform(self._services, principal, "evidence.get", {"id": args.id})
            yield from (each if isinstance(each, bytes) else b"" for each in replies)

        file = f"{args.id}.zip"
        return await self._stream(request, principal, pieces(), "application/zip", file, None)

    async def drill(self, request: Request) -> Response:
        """Each step as it passes, as one line of JSON. An empty line is only a sign of life."""
        principal = await self._authorize(request, "drill.run")
        args = msgspec.structs.asdict(arguments_of(request, NewDrill, await read_body(request)))

        def lines() -> Chunks:
            with closing(perform(self._services, principal, "drill.run", args)) as steps:
                yield from (f"{to_json(step) if step else ''}\n".encode() for step in steps)

        return await self._stream(request, principal, lines(), "application/x-ndjson")

    async def operation(self, request: Request) -> Response:
        principal = (await self._authenticator.identify(request)).principal
        try:
            body = await read_body(request, MAX_REQUEST_BYTES)
            ask = msgspec.msgpack.decode(body[4:], type=Ask)  # Skip the frame's length prefix.
        except MALFORMED as error:
            raise Invalid(f"the request is malformed: {error}") from None
        return await self._stream(
            request, principal, self._frames(principal, ask), "application/octet-stream"
        )

    def _frames(self, principal: Principal, ask: Ask) -> Chunks:
        yield KEEP_ALIVE
        try:
            for reply in perform(self._services, principal, ask.operation, ask.arguments):
                yield KEEP_ALIVE if reply is None else frame(Item(reply))
        except SentinelError as error:
            yield frame(End(error.status, normalise(error.message), normalise(error.hint)))
        else:
            yield frame(End())

    async def feed_list(self, request: Request) -> Response:
        """It is sent whole, with its length, so that a firewall notices if it is cut off."""
        try:
            principal = (await self._authenticator.identify(request, allows_basic=True)).principal
        except HttpError as error:
            refusal = error_response(request, error)
            refusal.headers["WWW-Authenticate"] = 'Basic realm="sentinel"'
            return refusal

        def text() -> str:
            name = arguments_of(request, feeds.Named).name
            pages = perform(self._services, principal, "feed.networks", {"name": name})
            return "".join(f"{network}\n" for page in pages for network in page)

        self._reserve(principal.name)
        try:
            return Response(await run_in_threadpool(text), media_type="text/plain")
        finally:
            self._open -= Counter([principal.name])
