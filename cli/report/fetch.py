"""Fetches the evidence from a node's disk for `gpugate report`, by an exec into the agent's pod."""

import io
import re
import tarfile
import zlib
from collections.abc import Iterator

from cli.report.vendor_files import for_vendor
from gpugate.kube.client import Api, ApiError, kubeconfig_path, namespaced
from gpugate.kube.kubeconfig import Kubeconfig
from gpugate.kube.pod_exec import read_output
from gpugate.util.errors import GpugateError
from gpugate.util.text import printable
from monitor.repair.evidence import KEPT, MAX_MIB

_COMMAND = ["gpugate", "evidence", "--values=/etc/gpugate/values.yaml", "--host-root=/host"]
_EXEC_TIMEOUT = 180  # seconds
_MAX_TEXT_BYTES = 8 * MAX_MIB << 20  # for each file
_MAX_FILES = 4 * (KEPT + 1)
_ALLOWED_NAME = re.compile(r"\w[\w-]{0,120}/\w[\w.-]{0,60}")


def fetch(api: Api, namespace: str, node: str, kubeconfig: str | None, context: str | None) -> dict[str, str]:
    """Returns the node's files by name, each with only the parts that a vendor may get."""
    query = {
        "labelSelector": "app.kubernetes.io/component=agent",
        "fieldSelector": f"spec.nodeName={node},status.phase=Running",
    }
    pod = next(api.items(namespaced(namespace, "pods"), query), None)
    if pod is None:
        raise GpugateError(f"no agent of the namespace {namespace} runs on {node}")
    try:
        config = Kubeconfig(kubeconfig_path(kubeconfig), context)
        return dict(
            unpack(read_output(config, namespace, pod["metadata"]["name"], _COMMAND, seconds=_EXEC_TIMEOUT))
        )
    except Exception as error:  # a damaged archive raises errors of many kinds
        denied = isinstance(error, ApiError) and error.denied
        why = "you may not exec into it" if denied else printable(str(error), 200)
        raise GpugateError(f"the agent's pod on {node} gave no evidence: {why}") from error


def unpack(data: bytes) -> Iterator[tuple[str, str]]:
    """Yields the name and the cleaned text of each file in the agent's archive.

    A node can send anything, so the names, number and sizes of the files are limited. If a bug report was cut
    short, the intact part is used.
    """
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for entry, _ in zip(archive, range(_MAX_FILES), strict=False):
            if not (entry.isfile() and _ALLOWED_NAME.fullmatch(entry.name)):
                continue
            file = archive.extractfile(entry)
            content = file.read(_MAX_TEXT_BYTES) if file else b""
            if entry.name.endswith(".gz"):
                content = _gunzipped(content)
            name = entry.name.removesuffix(".gz")
            if content and (kept := for_vendor(name.partition("/")[2], content.decode(errors="replace"))):
                yield name, kept


def _gunzipped(data: bytes) -> bytes:
    """Decompresses as much as is intact. NVIDIA's script appends one gzip member for each section."""
    text = bytearray()
    while data and len(text) < _MAX_TEXT_BYTES:
        member = zlib.decompressobj(wbits=31)
        try:
            text += member.decompress(data, _MAX_TEXT_BYTES - len(text))
        except zlib.error:
            break
        data = member.unused_data
    return bytes(text)
