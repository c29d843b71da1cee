"""Decides whether a minion may have the certificate that it asks for."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from sentinel.control.access.certificate_authorities import OwnAuthority, VaultAuthority
from sentinel.control.eventlog import log
from sentinel.core.config.settings import CertificateSettings
from sentinel.core.store.database import Store
from sentinel.core.targeting import glob_matcher
from sentinel.model.certificates import MAX_NAMES, alternative_names, names_in, subject
from sentinel.model.errors import Invalid, Refused
from sentinel.model.hostnames import allows
from sentinel.model.units import format_time
from sentinel.model.values import Data, normalise

REQUESTS_PER_HOUR = 100
_PARSE_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.ExtensionNotFound,
    x509.UnsupportedGeneralNameType,
)


def read_request(der: bytes) -> tuple[x509.CertificateSigningRequest, list[str]]:
    """Parse a CSR. It may hold only its names, since Vault may copy anything else that is in it."""
    try:
        request = x509.load_der_x509_csr(der)
        names, key = names_in(request), request.public_key()
        is_strong = (isinstance(key, ec.EllipticCurvePublicKey) and key.key_size >= 256) or (
            isinstance(key, rsa.RSAPublicKey) and 2048 <= key.key_size <= 8192
        )
        if not (is_strong and request.is_signature_valid):
            raise Invalid("the request must be signed by its own EC or RSA key, of a safe size")
        if not (
            0 < len(names) <= MAX_NAMES
            and request.subject == subject(names)
            and [each.value for each in request.extensions] == [alternative_names(names)]
        ):
            raise Invalid(f"the request must hold 1 to {MAX_NAMES} names, and nothing else")
    except _PARSE_ERRORS:
        raise Invalid("this is not a request for a host's certificate") from None
    return request, names


class CertificateIssuer:
    """Checks a minion's request against `certificates.names`, and has it signed."""

    def __init__(self, settings: CertificateSettings, keys: Path) -> None:
        self._settings = settings
        self._authority = VaultAuthority(settings) if settings.vault else OwnAuthority(keys)
        self._request_times: defaultdict[str, deque[float]] = defaultdict(deque)
        self._lock = threading.Lock()
        #: Raises if this master must not sign.
        self.check_may_sign: Callable[[], None] = lambda: None

    def issue(self, store: Store, minion: str, der: bytes, ttl: float) -> list[str]:
        """Return the certificate chain as PEM. It is audited before the minion gets it."""
        self.check_may_sign()
        self._check_rate(minion)
        try:
            request, names = read_request(der)
            self._check_names(minion, names)
        except (Invalid, Refused) as error:
            _emit(store, "/refused", {"id": minion, "reason": normalise(error.message)})
            raise
        chain = self._authority.sign(request, names, min(ttl, self._settings.max_ttl))
        serial, end = f"{chain[0].serial_number:x}", chain[0].not_valid_after_utc.timestamp()
        data = {"id": minion, "names": names, "serial": serial, "expires": format_time(end)}
        _emit(store, "", data)
        return [each.public_bytes(Encoding.PEM).decode() for each in chain]

    def _check_rate(self, minion: str) -> None:
        with self._lock:
            times, now = self._request_times[minion], time.monotonic()
            while times and now - times[0] > 3600:
                times.popleft()
            if len(times) >= REQUESTS_PER_HOUR:
                raise Refused(f"a minion may ask for {REQUESTS_PER_HOUR} certificates an hour")
            times.append(now)

    def _check_names(self, minion: str, names: list[str]) -> None:
        by_glob = self._settings.names.items()
        allowed = [p for glob, patterns in by_glob if glob_matcher(glob)(minion) for p in patterns]
        for name in names:
            if not any(allows(each, minion, name) for each in allowed):
                hint = "allow it under certificates.names on the master"
                raise Refused(f"{minion} may not have a certificate for {name}", hint=hint)


def _emit(store: Store, tag_suffix: str, data: Data) -> None:
    with store.transaction() as tx:
        log.emit(tx, f"sentinel/master/certificate{tag_suffix}", data)
