"""Certificates from the master's own CA, and from a real Vault."""

import os
import ssl
from contextlib import closing, suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from sentinel.control.access.certificate_issuer import REQUESTS_PER_HOUR, CertificateIssuer
from sentinel.core.config.schema import build
from sentinel.core.config.settings import CertificateSettings
from sentinel.model.certificates import alternative_names, subject
from sentinel.model.errors import Invalid, Refused

from support.site import write
from support.vault import VaultServer

pytestmark = pytest.mark.backend("sqlite")  # Only events are stored.

NAMES = {
    "web*": ["{id}.example.com", "*.{id}.example.com", "192.0.2.0/28"],
    "db1": "db.example.com",
}


def shake_hands(folder, host):
    """OpenSSL is the judge of the three files."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder / "crt", folder / "key")
    client = ssl.create_default_context(cafile=folder / "ca")
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)
    for end in ends * 2:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].getpeercert()["serialNumber"]


@pytest.mark.parametrize("authority", ["own", "vault"])
def test_a_state_gets_a_certificate_and_renews_it(site, machine, tmp_path, cleanup, authority):
    settings = {"names": NAMES, "max_ttl": "10d"}
    if authority == "vault":
        vault = cleanup.enter_context(closing(VaultServer(tmp_path, machine)))
        vault.call("POST", "sys/mounts/pki", {"type": "pki", "config": {"max_lease_ttl": "8760h"}})
        root = {"common_name": "root", "ttl": "8760h", "key_type": "ec"}
        vault.call("POST", "pki/root/generate/internal", root)
        role = {"allowed_domains": "example.com", "allow_subdomains": True, "key_type": "any"}
        vault.call("POST", "pki/roles/sentinel", role)
        policy = 'path "pki/sign/sentinel" { capabilities = ["update"] }'
        settings["vault"] = vault.approle("signer", policy)
    site.start_master(certificates=settings).minion()
    (tls := tmp_path / "tls").mkdir()

    def apply(*words, hosts="[web1.example.com, 192.0.2.7]", more=""):
        files = f"{{name: {tls}/crt}}, {{private_key: {tls}/key}}, {{ca_file: {tls}/ca}}"
        sls = f"web: {{certificate.managed: [{files}, {{hosts: {hosts}}}, {more}]}}"
        write(site.master.folder / "states/tls.sls", sls)
        (outcome,) = site.run("web1", "state.apply", "tls", *words)["web1"]["return"].values()
        return outcome

    assert apply("test=True")["result"] is None
    assert "may not have a certificate for db." in apply(hosts="db.example.com")["comment"]
    assert os.listdir(tls) == []
    assert apply()["result"] is True
    serial, key = shake_hands(tls, "web1.example.com"), (tls / "key").read_text()
    assert (tls / "key").stat().st_mode & 0o777 == 0o600
    assert apply()["changes"] == {}
    # The master has cut its 30 days to 10.
    assert apply(more="{renew_before: 11d}")["changes"]["certificate"] == "it is due for renewal"
    assert shake_hands(tls, "192.0.2.7") != serial
    assert apply(hosts="a.web1.example.com")["changes"]["certificate"] == "it is for other hosts"
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(tls, "web1.example.com")
    assert (tls / "key").read_text() == key
    assert key.split("\n")[1] not in str(site.events()) + site.logs()
    assert len(site.events("sentinel/master/certificate")) == 3
    assert len(site.events("sentinel/master/certificate/refused")) == 1


def request(*names, key=None, named=None, extension=None, alternatives=None):
    draft = x509.CertificateSigningRequestBuilder().subject_name(subject(named or list(names)))
    for each in filter(None, [alternatives or alternative_names(list(names)), extension]):
        draft = draft.add_extension(each, critical=False)
    key = key or ec.generate_private_key(ec.SECP256R1())
    return draft.sign(key, hashes.SHA256()).public_bytes(Encoding.DER)


def test_a_minion_gets_only_its_own_names(store, tmp_path):
    issuer, own = (
        CertificateIssuer(build(CertificateSettings, {"names": NAMES}), tmp_path),
        "web1.example.com",
    )
    good = request(own)
    for bad in (
        request(own, "web2.example.com"),
        request("web1.example.com.evil.example"),
        request("*.web1.example.com"),
        request("a.b.web1.example.com"),
        request("192.0.2.16"),
        request(own, named=["db.example.com"]),
        request(own, extension=x509.BasicConstraints(True, None)),
        request(
            own, alternatives=x509.SubjectAlternativeName([x509.UniformResourceIdentifier(own)])
        ),
        request(own, key=rsa.generate_private_key(65537, 1024)),
        good[:-1] + bytes([good[-1] ^ 1]),
        good[:50],
    ):
        with pytest.raises((Invalid, Refused)):
            issuer.issue(store, "web1", bad, 60)
    for other in ("web2", "db1", "Web1"):
        with pytest.raises(Refused):
            issuer.issue(store, other, good, 60)
    assert issuer.issue(store, "web1", good, 60)
    with pytest.raises(Refused, match="an hour"):
        for _ in range(REQUESTS_PER_HOUR):
            issuer.issue(store, "web1", good, 60)
