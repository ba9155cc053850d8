"""Takes out of a log what a vendor must not get: variables, credentials and tenants' programs' names."""

import re

from gpugate.hardware.privacy import REMOVED, without_processes

_SECRET = "passw(?:or)?d|secret|token|credential|api[-_]?key|access[-_]?key|authorization"
_RULES = (
    # Everything after a variable, since its value can have spaces and the next can follow a NUL.
    (r"((?<![A-Za-z0-9_])[A-Z_][A-Z0-9_]{1,80}=(?!={8,}$)|^[ \t]*(?:export )?\w{1,80}=).*", rf"\1{REMOVED}"),
    (
        rf"(?i)((?:{_SECRET})[\w\"'-]{{0,40}}[=: ]).*",
        rf"\1{REMOVED}",
    ),
    (r"://[^/\s@]{1,200}@", f"://{REMOVED}@"),
    # A JSON Web Token or a private key, also one that is cut short. A pattern that needed the end would
    # search for it again from each later start, which takes quadratic time.
    (r"\beyJ[\w-]{10}[\w.-]*", REMOVED),
    (
        r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(?:.{0,20000}?-----END [A-Z ]{1,50}-----|.{0,20000})",
        REMOVED,
    ),
)
_COMPILED = [(re.compile(pattern, re.MULTILINE), replacement) for pattern, replacement in _RULES]


def scrubbed(text: str) -> str:
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return without_processes(text)
