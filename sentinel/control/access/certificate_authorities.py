"""The two signers of certificates: the master's own CA, and Vault. Neither sees a minion's key."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID

from sentinel.bus.keys import CA_FILE
from sentinel.core.atomic_write import write_once
from sentinel.core.config.schema import build
from sentinel.core.config.settings import CertificateSettings
from sentinel.model.certificates import alternative_names, subject
from sentinel.model.errors import Invalid, Place, SentinelError
from sentinel.model.hostnames import is_address

_CA_LIFE = timedelta(days=3650)
#: A certificate is valid from this long ago, for peers whose clocks are behind.
_BACKDATING = timedelta(seconds=30)
_EXTENDED_KEY_USAGES = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]

_UNUSED_KEY_USAGES = (
    "content_commitment key_encipherment data_encipherment key_agreement "
    "encipher_only decipher_only"
)
#: The certificate, and then those of its issuers.
Chain = list[x509.Certificate]


def _builder(
    name: x509.Name, key: CertificatePublicKeyTypes, end: datetime, *, is_ca: bool
) -> x509.CertificateBuilder:
    uses = {"digital_signature": not is_ca, "key_cert_sign": is_ca, "crl_sign": is_ca}
    usage = x509.KeyUsage(**uses, **dict.fromkeys(_UNUSED_KEY_USAGES.split(), False))
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - _BACKDATING)
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _new_ca() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = subject([f"Sentinel CA {x509.random_serial_number() & 0xFFFFFFFF:08x}"])
    builder = _builder(name, key.public_key(), datetime.now(UTC) + _CA_LIFE, is_ca=True)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private + builder.issuer_name(name).sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


class OwnAuthority:
    def __init__(self, folder: Path) -> None:
        #: Key and certificate share a file, so that a crash cannot leave only one of them.
        self._file = folder / CA_FILE

    def load_or_create(self) -> bytes:
        content = self._file.read_bytes() if self._file.exists() else b""
        return content or write_once(self._file, _new_ca())

    def sign(self, request: x509.CertificateSigningRequest, names: list[str], ttl: float) -> Chain:
        content = self.load_or_create()
        try:
            key, ca = load_pem_private_key(content, None), x509.load_pem_x509_certificate(content)
        except ValueError:
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise Invalid("is damaged", hint="restore it from a backup", at=Place(str(self._file)))
        if (end := datetime.now(UTC) + timedelta(seconds=ttl)) > ca.not_valid_after_utc:
            raise SentinelError("the CA would end before this", hint="remove ca.pem for a new CA")
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
        builder = (
            _builder(name := subject(names), request.public_key(), end, is_ca=False)
            .issuer_name(ca.subject)
            .add_extension(alternative_names(names), critical=not name)
            .add_extension(x509.ExtendedKeyUsage(_EXTENDED_KEY_USAGES), critical=False)
            .add_extension(issuer, critical=False)
        )
        return [builder.sign(key, hashes.SHA256()), ca]


class VaultAuthority:
    def __init__(self, settings: CertificateSettings) -> None:
        from sentinel.core.secrets.vault import Vault, VaultSettings

        self._vault = Vault(build(VaultSettings, settings.vault))
        self._path = f"{settings.vault_mount}/sign/{settings.vault_role}"

    def sign(self, request: x509.CertificateSigningRequest, names: list[str], ttl: float) -> Chain:
        fields = {
            "csr": request.public_bytes(Encoding.PEM).decode(),
            "common_name": names[0],
            "alt_names": ",".join(name for name in names if not is_address(name)),
            "ip_sans": ",".join(filter(is_address, names)),
            "exclude_cn_from_sans": True,
            "ttl": f"{max(1, round(ttl))}s",
        }
        if not (answer := self._vault.request("POST", self._path, fields)):
            raise SentinelError(f"Vault has no {self._path}", hint="check vault_mount")
        data = answer["data"]
        texts = [data["certificate"], *(data.get("ca_chain") or [data["issuing_ca"]])]
        return x509.load_pem_x509_certificates("\n".join(texts).encode())
