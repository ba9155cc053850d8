"""The sandbox's own certificate authority, and kubeconfig files."""

import ipaddress
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpugate.api.record import Json


class Pki:
    """A new certificate authority, which keeps its files in one folder."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string("CN=gpugate-sandbox")
        self.ca, self.ca_key = self._sign(
            "ca",
            self._name,
            self._key,
            x509.BasicConstraints(ca=True, path_length=None),
            x509.KeyUsage(True, False, False, False, False, True, True, False, False),
        )

    def issue(self, name: str, subject: str, *addresses: str) -> tuple[Path, Path]:
        """Returns the files of a new certificate and its key, for a client or for a server at `addresses`."""
        hosts = [x509.DNSName("localhost"), *(x509.IPAddress(ipaddress.ip_address(a)) for a in addresses)]
        key = ec.generate_private_key(ec.SECP256R1())
        return self._sign(
            name, x509.Name.from_rfc4514_string(subject), key, x509.SubjectAlternativeName(hosts)
        )

    def user(self, name: str, subject: str) -> Json:
        """Returns a kubeconfig's `user`, with a new client certificate."""
        certificate, key = self.issue(name, subject)
        return {"client-certificate-data": _embedded(certificate), "client-key-data": _embedded(key)}

    def kubeconfig(self, path: Path, server: str, user: Json, namespace: str = "default") -> Path:
        """Writes a kubeconfig that trusts this authority, and returns its path."""
        name = "gpugate-sandbox"
        cluster = {"server": server, "certificate-authority-data": _embedded(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
            "current-context": name,
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def _sign(
        self, name: str, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> tuple[Path, Path]:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + timedelta(days=365),
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        pem = serialization.Encoding.PEM
        certificate, key_file = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        certificate.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        key_file.write_bytes(
            key.private_bytes(
                pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        return certificate, key_file


def _embedded(path: Path) -> str:
    return b64encode(path.read_bytes()).decode()
