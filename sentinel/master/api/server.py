"""Runs the application on one of the master's threads."""

import asyncio
import logging
import threading

import uvicorn
from anyio import to_thread

from sentinel.master.api.app import application
from sentinel.master.api.settings import ApiSettings
from sentinel.master.api.streams import MAX_STREAMS
from sentinel.master.metrics.endpoints import MetricsEndpoints
from sentinel.master.operations.services import Services

MAX_CONNECTIONS = 512
_THREADS = MAX_STREAMS + 64


class Server:
    def __init__(
        self,
        settings: ApiSettings,
        services: Services,
        scraper: MetricsEndpoints,
        stopping: threading.Event,
    ) -> None:
        # A stranger's malformed request is not worth a line in the log.
        logging.getLogger("uvicorn").setLevel(logging.ERROR)
        config = uvicorn.Config(
            application(settings, services, scraper, stopping),
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=MAX_CONNECTIONS,
        )
        config.load()
        config.ssl = settings.tls_context()
        self._server, self._listener = uvicorn.Server(config), settings.open_listener()

    def step(self) -> None:
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        await self._server.serve([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True
