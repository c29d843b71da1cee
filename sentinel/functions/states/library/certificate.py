"""TLS certificates from the master. The private key is made here, and stays here."""

from datetime import UTC, datetime
from os.path import dirname

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from sentinel.host.system import file_tree
from sentinel.host.system.file_arguments import Mode
from sentinel.host.system.file_content import find_file
from sentinel.model.certificates import alternative_names, names_in, subject
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.hostnames import HostName
from sentinel.model.kinds import AbsolutePath, Duration
from sentinel.model.units import format_time
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.host import Host, Ownership
from sentinel.plugin.states import Change, Changes, NotYet, state

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@state(example="certificate.managed /etc/web.crt private_key=/etc/web.key hosts=web1.example.com")
def managed(
    ctx: Context,
    name: AbsolutePath,
    private_key: AbsolutePath,
    hosts: list[HostName],
    ttl: Duration = 30 * 86400,
    renew_before: Duration | None = None,
    ca_file: AbsolutePath | None = None,
    user: str | None = None,
    group: str | None = None,
    key_mode: Mode = 0o600,
) -> Changes:
    """Keep a certificate for these hosts, and renew it when a third of its life is left."""
    host, hosts = ctx.host, list(dict.fromkeys(hosts))
    public = file_tree.find_ownership(host, user, group, 0o644)
    wanted = [(private_key, public._replace(mode=key_mode)), (name, public)]
    wanted += [(ca_file, public)] if ca_file else []
    files = {find_file(host, path)[0]: ownership for path, ownership in wanted}
    if len(files) < len(wanted) or not hosts:
        raise Invalid("give at least one host, and a file of its own for each part")
    for folder in map(dirname, files):
        if not file_tree.is_folder(host, folder):
            raise NotYet(f"there is no folder {folder}")
    key = _load_key(host, private_key)
    for path, ownership in files.items():
        if found := host.stat(path):
            yield from file_tree.plan_ownership(host, path, found, ownership)
    reason = _why_renew(host, name, key, hosts, renew_before)
    if ca_file and not host.exists(ca_file):
        reason = reason or "the CA's file is missing"
    if reason:
        shown = {"certificate": reason}
        yield Change(f"issue {name}", shown, lambda: shown | _issue(ctx, files, key, hosts, ttl))


def _load_key(host: Host, path: str) -> Key | None:
    if not host.exists(path):
        return None
    try:
        key = pem.load_pem_private_key(host.read(path), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Key):
        hint = "move it away to have a new one made"
        raise SentinelError(f"{path} is not an EC or RSA key in PEM, with no password", hint=hint)
    return key


def _why_renew(
    host: Host, path: str, key: Key | None, hosts: list[str], renew_before: float | None
) -> str | None:
    if not (key and host.exists(path)):
        return "it is missing" if key else "there is no key"
    try:
        existing = x509.load_pem_x509_certificate(host.read(path))
        if set(names_in(existing)) != set(hosts):
            return "it is for other hosts"
    except (ValueError, Invalid, x509.ExtensionNotFound):
        return "it is not a host's certificate"
    if existing.public_key() != key.public_key():
        return "it is for another key"
    life = (existing.not_valid_after_utc - existing.not_valid_before_utc).total_seconds()
    remaining = (existing.not_valid_after_utc - datetime.now(UTC)).total_seconds()
    return "it is due for renewal" if remaining < (renew_before or life / 3) else None


def _is_not_root(text: str) -> bool:
    certificate = x509.load_pem_x509_certificate(text.encode())
    return certificate.issuer != certificate.subject


def _issue(
    ctx: Context, files: dict[str, Ownership], existing: Key | None, hosts: list[str], ttl: float
) -> Data:
    key = existing or ec.generate_private_key(ec.SECP256R1())
    request = (
        x509.CertificateSigningRequestBuilder()
        .subject_name(subject(hosts))
        .add_extension(alternative_names(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    chain = ctx.minion.request_certificate(request.public_bytes(pem.Encoding.DER), ttl)
    issued = x509.load_pem_x509_certificate(chain[0].encode())
    if issued.public_key() != key.public_key():
        raise SentinelError("the certificate that came is for another key")
    key_file, certificate_file, *ca_files = files
    contents = dict.fromkeys(ca_files, "".join(chain[1:]).encode())
    if not existing:
        contents[key_file] = key.private_bytes(
            pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
        )
    # Write the certificate last, so that an interrupted run is repeated. Clients need no root.
    contents[certificate_file] = "".join(filter(_is_not_root, chain)).encode()
    for path, content in contents.items():
        ctx.host.write(path, [content], files[path])
    return {
        "serial": f"{issued.serial_number:x}",
        "expires": format_time(issued.not_valid_after_utc.timestamp()),
    }
