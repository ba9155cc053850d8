"""Issues a CA and a serving certificate, and validates the certificate that a TLS Secret holds."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gpugate.util.errors import GpugateError

_CLOCK_SKEW = timedelta(minutes=5)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Identity:
    """A serving certificate, its key, and the CAs that a client must trust to accept it, all as PEM."""

    certificate: bytes
    key: bytes
    authorities: bytes

    @classmethod
    def read(cls, files: dict[str, bytes]) -> Self:
        """Reads and validates the entries of a TLS Secret.

        Without ca.crt, the last certificate in tls.crt serves as the CA.
        """
        if missing := [name for name in ("tls.crt", "tls.key") if not files.get(name)]:
            raise GpugateError(f"it has no {missing[0]}")
        try:
            chain = x509.load_pem_x509_certificates(files["tls.crt"])
            key = serialization.load_pem_private_key(files["tls.key"], password=None)
            authorities = (
                x509.load_pem_x509_certificates(files["ca.crt"]) if files.get("ca.crt") else chain[-1:]
            )
        except (ValueError, TypeError) as error:
            raise GpugateError(
                f"it does not hold PEM certificates and an unencrypted key: {error}"
            ) from error
        if key.public_key() != chain[0].public_key():
            raise GpugateError("its tls.key does not belong to its tls.crt")
        if not any(_vouches(ca, link) for ca in authorities for link in chain):
            raise GpugateError("its ca.crt did not sign its tls.crt, or an intermediate is missing there")
        return cls(encode(chain), files["tls.key"], encode(authorities))

    def files(self) -> dict[str, bytes]:
        return {"tls.crt": self.certificate, "tls.key": self.key, "ca.crt": self.authorities}

    @property
    def expiry(self) -> float:
        """When the certificate expires, in epoch seconds."""
        return x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc.timestamp()

    def serves(self, host: str) -> bool:
        """Says whether the certificate is valid for this host name."""
        extensions = x509.load_pem_x509_certificate(self.certificate).extensions
        hosts = [
            name
            for extension in extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value.get_values_for_type(x509.DNSName)
        ]
        return host in hosts or f"*.{host.partition('.')[2]}" in hosts


def _vouches(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    """Says whether the authority has signed the certificate, or the two are the same certificate."""
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return certificate == authority
    return True


def encode(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(_PEM) for certificate in certificates)


def issue(hosts: list[str], *, now: float, validity: float) -> Identity:
    """Issues a new CA and a serving certificate, both valid for `validity` seconds.

    The CA's key is then discarded, so nobody can steal it.
    """
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    # Clients find an issuer by name, and a bundle holds two of these CAs during a rotation.
    ca_name = _name(f"gpugate-ca-{x509.random_serial_number():x}")
    start = datetime.fromtimestamp(now, UTC)

    def certificate(subject: x509.Name, owner: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        is_ca = owner is ca_key
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=is_ca,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            crl_sign=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder(ca_name, subject, owner.public_key(), x509.random_serial_number())
            .not_valid_before(start - _CLOCK_SKEW)
            .not_valid_after(start + timedelta(seconds=validity))
            .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(owner.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False)
        )

    serving = (
        certificate(_name("gpugate-webhook"), key)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return Identity(
        encode([serving.sign(ca_key, hashes.SHA256())]),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        encode([certificate(ca_name, ca_key).sign(ca_key, hashes.SHA256())]),
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
