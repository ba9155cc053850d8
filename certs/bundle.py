"""Computes the webhook's caBundle, which lists the CAs that the API server trusts."""

from cryptography import x509

from certs.issue import encode

_MAX_EARLIER = 8  # how many earlier CAs the bundle keeps


def next_bundle(needed: bytes, earlier: bytes, *, now: float) -> bytes:
    """Returns the CAs that are `needed`, followed by the latest `earlier` ones that have not expired."""
    wanted = _certificates(needed)
    kept = [
        ca for ca in _certificates(earlier) if ca not in wanted and ca.not_valid_after_utc.timestamp() > now
    ]
    return encode(wanted + kept[:_MAX_EARLIER])


def trusts(published: bytes, needed: bytes) -> bool:
    """Says whether the published bundle has every CA that is needed."""
    return set(_certificates(needed)) <= set(_certificates(published))


def _certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:  # empty, or a placeholder
        return []
