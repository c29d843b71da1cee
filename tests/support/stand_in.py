"""The base of every stand-in for an HTTP service: a real server, and faults on demand."""

import gzip
import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

#: In a script: do what is asked, and hang up with no answer.
LOSE_REPLY = "lose the reply"


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    at: float

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        length, url = int(self.headers["Content-Length"] or 0), urlsplit(self.path)
        # A sender that is killed leaves half a request.
        if len(body := self.rfile.read(length)) < length or (
            self.command == "POST" and "Content-Length" not in self.headers
        ):
            raise ConnectionResetError
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        query = dict(parse_qsl(url.query))
        request = Request(self.command, url.path, query, self.headers, body, time.monotonic())
        if not (reply := self.server.service.take(request)):
            self.close_connection = True
            return
        status, content, *headers = reply
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (("Content-Length", len(content)), *headers):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class StandIn:
    """A subclass has a method `answer(request)`. If an assertion fails there, the client has broken
    the protocol, and `close` fails the test."""

    def __init__(self, certificate=None, client_authority=None):
        self.requests, self.breaches = [], []
        #: For the next requests that write: an answer in place of the usual one, or LOSE_REPLY.
        self.script = []
        self.answering = threading.Event()
        self.answering.set()
        self._lock = threading.Lock()
        self._server = server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.service, server.block_on_close, self.port = self, False, server.server_port
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            if client_authority:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(client_authority)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def take(self, request):
        with self._lock:
            self.requests.append(request)
            scripted = self.script.pop(0) if self.script and request.method != "GET" else None
            try:
                reply = scripted if isinstance(scripted, tuple) else self.answer(request)
            except Exception as error:
                self.breaches.append(f"{request.method} {request.path}: {error!r}")
                reply = 400, b"not the protocol"
        self.answering.wait()
        return None if scripted == LOSE_REPLY else reply

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
        assert not self.breaches, self.breaches[:3]
