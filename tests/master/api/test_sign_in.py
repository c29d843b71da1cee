"""OpenID Connect, against a strict stand-in for a provider."""

import base64
import hashlib
import time
from contextlib import closing
from urllib.parse import parse_qsl, urlencode

import jwt
import pytest
import requests
from cryptography.hazmat.primitives.asymmetric import ec

from support.api import API, URL, Caller
from support.stand_in import StandIn


class Provider(StandIn):
    def __init__(self):
        super().__init__()
        self.key = self.signer = ec.generate_private_key(ec.SECP256R1())
        self.claims, self.algorithm, self._asked = {}, "ES256", {}

    def answer(self, request):
        match request.path:
            case "/.well-known/openid-configuration":
                names = ("authorization_endpoint", "token_endpoint", "jwks_uri")
                return 200, {"issuer": self.url, **{name: f"{self.url}/{name}" for name in names}}
            case "/jwks_uri":
                public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
                return 200, {"keys": [{**public, "kid": "k"}]}
            case "/authorization_endpoint":
                asked = self._asked[code := str(len(self.requests))] = request.query
                assert (asked["response_type"], asked["client_id"]) == ("code", "sentinel")
                assert (
                    "openid" in asked["scope"].split()
                    and asked["redirect_uri"] == f"{URL}/auth/callback"
                )
                back = urlencode({"code": code, "state": asked["state"]})
                return 302, b"", ("Location", f"{asked['redirect_uri']}?{back}")
        return self._token(request, dict(parse_qsl(request.body.decode())))

    def _token(self, request, form):
        asked = self._asked.pop(form["code"])
        assert (
            request.headers["Authorization"]
            == f"Basic {base64.b64encode(b'sentinel:s%3At').decode()}"
        )
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        assert (asked["code_challenge_method"], asked["code_challenge"]) == (
            "S256",
            proof.decode().rstrip("="),
        )
        assert (form["grant_type"], form["redirect_uri"]) == (
            "authorization_code",
            asked["redirect_uri"],
        )
        claims = {"iss": self.url, "aud": "sentinel", "sub": "1", "nonce": asked["nonce"]}
        claims |= {"iat": int(time.time()), "exp": int(time.time()) + 300, "groups": ["secops"]}
        claims |= {"email": "oncall@example.com", "email_verified": True, **self.claims}
        return 200, {"id_token": jwt.encode(claims, self.signer, self.algorithm, {"kid": "k"})}


def sign_in():
    with requests.Session() as browser:
        return browser.get(f"{URL}/auth/login", timeout=30).url.partition("#")[2]


@pytest.mark.backend("sqlite")
def test_only_a_true_identity_with_a_role_gets_a_session(site, cleanup):
    provider = cleanup.enter_context(closing(Provider()))
    oidc = {"issuer": provider.url, "client_id": "sentinel", "client_secret": "s:t"}
    site.start_master(api=API | {"oidc": oidc}, roles={"responder": {"members": ["oidc:%secops"]}})
    link = Caller(sign_in().removeprefix("link="))
    session = Caller(link.post("session", 201)["token"])
    link.post("session", 401)
    caller = session.get("session")
    assert (caller["name"], caller["roles"]) == ("oncall@example.com", ["responder"])
    session.send("DELETE", "session", 200)
    session.get("leases", 401)

    provider.claims = {"groups": ["sales"]}
    assert sign_in() == "failed=role"
    wrong = (
        {"aud": "other"},
        {"iss": URL},
        {"nonce": "old"},
        {"exp": 1},
        {"email_verified": False},
    )
    for provider.claims in wrong:
        assert sign_in() == "failed=provider"
    provider.claims, provider.signer = {}, ec.generate_private_key(ec.SECP256R1())
    assert sign_in() == "failed=provider"
    provider.signer, provider.algorithm = None, "none"
    assert sign_in() == "failed=provider"
    # Begun in another browser, which has the cookie.
    provider.signer, provider.algorithm = provider.key, "ES256"
    begun = requests.get(f"{URL}/auth/login", allow_redirects=False, timeout=30)
    assert requests.get(begun.headers["Location"], timeout=30).url.endswith("#failed=provider")
    assert site.json("token", "list") == []
