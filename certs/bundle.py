"""Which CAs the API server should trust."""

from cryptography import x509

from certs.issue import encode

_MAX_EARLIER = 8


def next_bundle(needed: bytes, earlier: bytes, *, now: float) -> bytes:
    """The CAs that are `needed`, then the latest of the `earlier` ones that have not expired."""
    wanted = _certificates(needed)
    kept = [
        ca for ca in _certificates(earlier) if ca not in wanted and ca.not_valid_after_utc.timestamp() > now
    ]
    return encode(wanted + kept[:_MAX_EARLIER])


def trusts(published: bytes, needed: bytes) -> bool:
    return set(_certificates(needed)) <= set(_certificates(published))


def _certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:  # empty, or a placeholder
        return []
