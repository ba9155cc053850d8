"""Helm against a control plane, where no image is ever pulled."""

import json

from sandbox.paths import CHART

IMAGES = {"services": "127.0.0.1:1/gpugate", "checks": "127.0.0.1:1/gpugate-checks"}


def dry_install(cluster, values=None):
    """Returns the release that `helm install` would make here."""
    flags = ("--dry-run=server", "--take-ownership", "--output=json")
    values = {"images": IMAGES} | (values or {})
    return json.loads(cluster.helm("install", "gpugate", CHART, *flags, values=values))
