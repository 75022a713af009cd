"""The throwaway certificate authority of a test cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# An emulated guest's clock falls behind the host's, so certificates start in the past.
_BACKDATED = timedelta(days=1)
_LIFETIME = timedelta(days=365)


@dataclass(frozen=True)
class Identity:
    """A certificate and its private key, as PEM."""

    certificate_pem: str
    key_pem: str


class Authority:
    """A new certificate authority, which signs for the API server and for its clients."""

    def __init__(self) -> None:
        self._key = _new_key()
        self._name = _name("gpubake-test-cluster")
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        builder = self._builder(self._name, self._key)
        builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
        own = self._sign(builder.add_extension(usage, critical=True), self._key)
        self.certificate_pem = own.certificate_pem
        self.key_pem = own.key_pem

    def client(self, user: str, groups: Sequence[str] = ()) -> Identity:
        """Return an identity with which the API server knows a client as this user."""
        key = _new_key()
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        builder = self._builder(_name(user, groups), key).add_extension(usage, critical=False)
        return self._sign(builder, key)

    def server(self, addresses: Sequence[str], host_names: Sequence[str] = ()) -> Identity:
        key = _new_key()
        names: list[x509.GeneralName] = [x509.IPAddress(ip_address(each)) for each in addresses]
        names += [x509.DNSName(each) for each in host_names]
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        builder = self._builder(_name(addresses[0]), key).add_extension(usage, critical=False)
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        return self._sign(builder, key)

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _BACKDATED,
            not_valid_after=now + _LIFETIME,
        )
        # From 3.13 on, Python refuses a chain without these two.
        own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = builder.add_extension(own_id, critical=False)
        return builder.add_extension(issuer_id, critical=False)

    def _sign(self, builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> Identity:
        certificate = builder.sign(self._key, hashes.SHA256())
        return Identity(certificate.public_bytes(serialization.Encoding.PEM).decode(), _pem(key))


def new_key_pem() -> str:
    """Return a new private key, such as the one that signs the tokens of service accounts."""
    return _pem(_new_key())


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(
        serialization.Encoding.PEM, form, serialization.NoEncryption()
    ).decode()


def _name(common_name: str, organizations: Sequence[str] = ()) -> x509.Name:
    parts = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, each) for each in organizations]
    return x509.Name([*parts, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
