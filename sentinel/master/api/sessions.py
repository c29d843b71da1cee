"""A browser's session: a bearer token like any other, given in exchange for a one-time link."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from sentinel.control.access import tokens
from sentinel.control.access.tokens import Token
from sentinel.master.api.authentication import Authenticator
from sentinel.master.api.errors import as_json
from sentinel.master.services import Services
from sentinel.model.units import format_time


class Sessions:
    def __init__(self, services: Services, authenticator: Authenticator, ttl: float) -> None:
        self._services, self._authenticator, self._ttl = services, authenticator, ttl

    async def begin(self, request: Request) -> Response:
        link = await self._authenticator.identify(request, "link")

        def trade() -> tuple[Token, str]:
            with self._services.store.transaction() as tx:
                # Fails if another request has just used it.
                tokens.revoke(tx, link.id, by=link.name)
                return tokens.create(
                    tx, link.name, link.roles, self._ttl, by=link.name, kind="session"
                )

        session, secret = await run_in_threadpool(trade)
        return as_json({**session.view(), "token": secret}, 201)

    async def show(self, request: Request) -> Response:
        token = await self._authenticator.identify(request)
        name, roles = token.principal
        rights = sorted(self._services.authorizer.rights_of(token.principal))
        return as_json(
            {"name": name, "roles": roles, "rights": rights, "expires": format_time(token.expires)}
        )

    async def end(self, request: Request) -> Response:
        token = await self._authenticator.identify(request)

        def revoke() -> None:
            with self._services.store.transaction() as tx:
                tokens.revoke(tx, token.id, by=token.name)

        # A token that was pasted into the console may be in use elsewhere too.
        if token.kind == "session":
            await run_in_threadpool(revoke)
        return as_json({"ended": token.kind == "session"})
