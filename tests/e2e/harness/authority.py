"""A certificate authority for mock origins. Its certificates pass OpenSSL's strict checks."""

import ipaddress
import itertools
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM
USES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement "
    "key_cert_sign crl_sign encipher_only decipher_only"
)


def key_usage(*uses):
    return x509.KeyUsage(**{use: use in uses for use in USES.split()})


def common_name(text):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text[:64])])


def alternative_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Authority:
    """Keeps its files in `directory`. `path` is its certificate, as PEM."""

    def __init__(self, directory, name="Mock origins"):
        self.directory, self.name = directory, name
        self._numbers = itertools.count()
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.pem = self._sign(
            name,
            self._key,
            critical=[x509.BasicConstraints(True, None), key_usage("key_cert_sign", "crl_sign")],
        ).decode()
        self.path = directory / f"{name}.pem".replace(" ", "-")
        self.path.write_text(self.pem)

    def _sign(self, subject, key, critical, others=(), valid_from=None, valid_until=None):
        now = datetime.now(UTC)
        draft = x509.CertificateBuilder(
            issuer_name=common_name(self.name),
            subject_name=common_name(subject),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=valid_from or now - timedelta(days=2),
            not_valid_after=valid_until or now + timedelta(days=30),
        )
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in (*critical, *others, *identifiers):
            draft = draft.add_extension(extension, critical=extension in critical)
        return draft.sign(self._key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, *hosts, **validity):
        """The paths of a certificate for these names or addresses, and of its key. `validity` is
        valid_from and valid_until, as datetimes."""
        key = ec.generate_private_key(ec.SECP256R1())
        critical = [x509.BasicConstraints(False, None), key_usage("digital_signature")]
        others = [
            x509.SubjectAlternativeName(map(alternative_name, hosts)),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        ]
        stem = f"{self.path.stem}-{next(self._numbers)}"
        cert_path, key_path = self.directory / f"{stem}.pem", self.directory / f"{stem}.key"
        cert_path.write_bytes(self._sign(hosts[0], key, critical, others, **validity))
        key_path.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return cert_path, key_path

    def server_context(self, *hosts, alpn=("http/1.1",), **validity):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(*hosts, **validity))
        context.set_alpn_protocols(alpn)
        return context

    def client_context(self):
        return ssl.create_default_context(cadata=self.pem)
