"""Logging in to a real Vault, and staying logged in."""

import time
from contextlib import closing

import pytest

from sentinel.core.config.schema import build
from sentinel.core.secrets.vault import Vault, VaultSettings
from sentinel.model.errors import Invalid, Refused, Transient

from support.vault import VaultServer

POLICY = 'path "secret/data/app" { capabilities = ["read"] }'


def read(client, path="app"):
    return client.request("GET", f"secret/data/{path}")["data"]["data"]


@pytest.mark.external
def test_tokens_are_renewed_and_replaced(tmp_path, cleanup):
    server = cleanup.enter_context(closing(VaultServer(tmp_path)))
    server.put("app", password="one")
    brief = server.approle("brief", POLICY, token_ttl=6, token_max_ttl=6)
    # Its secret id works once, so only renewal can keep it going.
    once = server.approle("once", POLICY, token_ttl=6, secret_id_num_uses=1)
    made = server.call("POST", "auth/token/create", {"policies": ["once"], "ttl": "6s"})
    given = {"url": server.url, "token": made["auth"]["client_token"]}
    clients = [Vault(build(VaultSettings, each)) for each in (brief, once, given)]
    end = time.monotonic() + 6.6
    while time.monotonic() < end:
        assert [read(client) for client in clients] == [{"password": "one"}] * 3
        time.sleep(0.1)

    server.call("POST", "auth/token/revoke", {"token": clients[0].keep_alive()})
    assert read(clients[0]) == {"password": "one"}
    with pytest.raises(Refused, match="permission denied"):
        read(clients[1], "other")
    assert read(clients[1]) == {"password": "one"}
    root = Vault(build(VaultSettings, server.settings))
    assert root.request("GET", "secret/data/other") is None
    server.call("PUT", "sys/seal")
    with pytest.raises(Transient, match="503"):
        read(root)
    server.close()
    with pytest.raises(Transient, match="does not answer"):
        read(root)


def test_a_token_does_not_cross_the_network_in_the_clear():
    with pytest.raises(Invalid, match="https"):
        build(VaultSettings, {"url": "http://vault.example", "token": "t"})
