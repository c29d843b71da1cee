"""Reads and builds the host names in a certificate or a certificate request."""

from ipaddress import ip_address

from cryptography import x509

from sentinel.model.hostnames import is_address, parse_host_name

MAX_NAMES = 100
#: The longest that X.509 allows.
_MAX_COMMON_NAME = 64


def subject(names: list[str]) -> x509.Name:
    fitting = [name for name in names if len(name) <= _MAX_COMMON_NAME]
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name) for name in fitting[:1]])


def alternative_names(names: list[str]) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName(
        [x509.IPAddress(ip_address(n)) if is_address(n) else x509.DNSName(n) for n in names]
    )


def names_in(signed: x509.Certificate | x509.CertificateSigningRequest) -> list[str]:
    """Return the host names in a certificate or request. Raises if there is none, or a bad one."""
    extension_names = signed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [parse_host_name(each.value) for each in extension_names]
