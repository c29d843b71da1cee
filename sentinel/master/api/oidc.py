"""Sign-in through an OpenID Connect provider: the code flow, with PKCE."""

import base64
import hashlib
import hmac
import logging
import secrets
from typing import Any
from urllib.parse import quote, urlencode

import jwt
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from sentinel.control.access import tokens
from sentinel.core.http import HttpClient, require_tls
from sentinel.master.api.authentication import RateLimiter
from sentinel.master.api.settings import Oidc
from sentinel.master.operations.refusals import log_refusals
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, Refused, SentinelError, explain
from sentinel.model.values import Data, normalise, printable

log = logging.getLogger(__name__)

_COOKIE = "sentinel-sign-in"
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA"]
_FAILURES = (SentinelError, jwt.PyJWTError, LookupError, TypeError, AttributeError, ValueError)
_LINK_SECONDS = 60
_TIMEOUT = 15
_ATTEMPTS_PER_SECOND = 20


def _digest(*parts: str) -> str:
    digest = hashlib.sha256(" ".join(parts).encode()).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


class SignIn:
    """The two requests of a sign-in. The only state between them is a random value in a cookie."""

    def __init__(self, settings: Oidc, base_url: str, services: Services) -> None:
        self._settings, self._base, self._services = settings, base_url, services
        self._callback = f"{base_url}/auth/callback"
        self._limiter = RateLimiter(_ATTEMPTS_PER_SECOND)

    def _fetch(self, url: str, form: Data | None = None) -> Any:
        require_tls(url)
        settings, auth = self._settings, None
        if form and settings.client_secret:
            auth = quote(settings.client_id, ""), quote(settings.client_secret, "")
        with HttpClient(url, timeout=_TIMEOUT, verify=settings.ca_file or True) as client:
            method = "POST" if form else "GET"
            reply = client.request(method, url, within=_TIMEOUT, data=form, auth=auth)
        if reply.status != 200:
            raise Invalid(f"the provider answered {reply.status}")
        return reply.json()

    def _discover(self) -> Any:
        issuer = self._settings.issuer.rstrip("/")
        metadata = self._fetch(f"{issuer}/.well-known/openid-configuration")
        if metadata["issuer"].rstrip("/") != issuer:
            raise Invalid("the provider names another issuer")
        return metadata

    def _to_console(self, **fragment: str) -> Response:
        response = RedirectResponse(f"{self._base}/#{urlencode(fragment)}", 303)
        response.delete_cookie(_COOKIE, "/auth")
        return response

    def _report_failure(self, error: Exception) -> Response:
        log.warning("a sign-in failed: %s", printable(explain(error)[:300]))
        return self._to_console(failed="provider")

    def begin(self, request: Request) -> Response:
        self._limiter.admit(request.client.host if request.client else "")
        seed = secrets.token_urlsafe(32)
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": self._callback,
            "scope": " ".join(self._settings.scopes),
            "state": _digest("state", seed),
            "nonce": _digest("nonce", seed),
            "code_challenge": _digest(_digest("verifier", seed)),
            "code_challenge_method": "S256",
        }
        try:
            require_tls(endpoint := self._discover()["authorization_endpoint"])
        except _FAILURES as error:
            return self._report_failure(error)
        response = RedirectResponse(
            f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}", 303
        )
        is_secure = self._base.startswith("https:")
        response.set_cookie(_COOKIE, seed, 600, path="/auth", secure=is_secure, httponly=True)
        return response

    def _claims(self, request: Request) -> Data:
        seed, params = request.cookies.get(_COOKIE, ""), request.query_params
        if not seed or not hmac.compare_digest(
            params.get("state", "").encode(), _digest("state", seed).encode()
        ):
            raise Invalid("it was not begun in this browser, or took too long")
        if "code" not in params:
            raise Invalid(f"the provider says {params.get('error')}")
        provider, client_id = self._discover(), self._settings.client_id
        form = {
            "grant_type": "authorization_code",
            "code": params["code"],
            "redirect_uri": self._callback,
        }
        form |= {"client_id": client_id, "code_verifier": _digest("verifier", seed)}
        token = self._fetch(provider["token_endpoint"], form)["id_token"]
        keys = jwt.PyJWKSet.from_dict(self._fetch(provider["jwks_uri"]))
        id = jwt.get_unverified_header(token).get("kid")
        claims: Data = jwt.decode(
            token,
            (keys[id] if id else keys.keys[0]).key,
            _ALGORITHMS,
            {"require": ["exp", "iat", "sub", "nonce"]},
            audience=client_id,
            issuer=provider["issuer"],
            leeway=60,
        )
        if claims["nonce"] != _digest("nonce", seed) or claims.get("azp", client_id) != client_id:
            raise Invalid("the identity token is for another sign-in")
        is_verified = claims.get("email_verified") in (True, "true")
        if self._settings.name_claim == "email" and not is_verified:
            raise Invalid("the provider has not verified the address; or set name_claim")
        return claims

    def finish(self, request: Request) -> Response:
        self._limiter.admit(request.client.host if request.client else "")
        services, settings = self._services, self._settings
        try:
            claims = normalise(self._claims(request))
            name = str(claims[settings.name_claim])[:254]
            groups = claims.get(settings.groups_claim, [])
        except _FAILURES as error:
            return self._report_failure(error)
        principal = services.authorizer.of_identity(
            name, map(str, groups if isinstance(groups, list) else [groups])
        )
        try:
            with log_refusals(services.store, name, "sign-in"):
                services.authorizer.require(principal, "read")
        except Refused:
            return self._to_console(failed="role")
        with services.store.transaction() as tx:
            _, secret = tokens.create(
                tx, name, principal.roles, _LINK_SECONDS, by=name, kind="link"
            )
        return self._to_console(link=secret)
