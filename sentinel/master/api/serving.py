"""Starts the server that the settings and the installed extras call for."""

from functools import partial

from sentinel.control.eventlog import index
from sentinel.core.workers import Workers
from sentinel.master.api.settings import api_settings, has_extra
from sentinel.master.metrics.endpoints import MetricsEndpoints
from sentinel.master.operations.services import Services
from sentinel.master.operations.status import snapshot

_COUNTING_INTERVAL = 5
_INDEXING_INTERVAL = 1


def start(services: Services, workers: Workers) -> Services:
    """Returns the services with the console's URL."""
    settings = api_settings(services.config)
    scraper = MetricsEndpoints(services.store, partial(snapshot, services), settings.metrics_token)
    workers.every("metrics", _COUNTING_INTERVAL, scraper.catch_up)
    if settings.metrics_only or not has_extra():
        from sentinel.master.api.plain import PlainServer

        plain = PlainServer(settings, scraper)
        workers.repeat("api", plain.step, plain.stop)
        return services
    from sentinel.master.api.server import Server

    services = services._replace(console_url=settings.base_url)
    server = Server(settings, services, scraper, workers.stopping)
    workers.repeat("api", server.step, server.stop)
    workers.repeat(
        "index", lambda: index.catch_up(services.store) or workers.stopping.wait(_INDEXING_INTERVAL)
    )
    return services
