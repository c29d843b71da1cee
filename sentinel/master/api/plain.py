"""/metrics and /healthz alone, with nothing beyond Python's own library."""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from sentinel.master.api.settings import ApiSettings
from sentinel.master.metrics.endpoints import CONTENT_TYPE, MetricsEndpoints

_MAX_CLIENTS = 16
_ELSEWHERE = b"There are /metrics and /healthz. The API and the console need the `api` extra.\n"


class _Handler(BaseHTTPRequestHandler):
    server: "PlainServer"
    timeout = 10

    def do_GET(self) -> None:
        status, body = 404, _ELSEWHERE
        if (path := self.path.partition("?")[0]) in ("/metrics", "/healthz"):
            status, body = self.server.scraper.answer(path, self.headers.get("Authorization", ""))
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A scrape is no news."""


class PlainServer(ThreadingHTTPServer):
    def __init__(self, settings: ApiSettings, scraper: MetricsEndpoints) -> None:
        super().__init__(settings.listen, _Handler, bind_and_activate=False)
        self.socket.close()
        self.scraper, self.socket = scraper, settings.open_listener()
        if tls := settings.tls_context():
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self._places = threading.Semaphore(_MAX_CLIENTS)
        self.step = self.handle_request

    def stop(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._places.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)
