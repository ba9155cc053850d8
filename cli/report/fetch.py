"""Gets the evidence from a node's disk, through its agent's pod."""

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
_SECONDS = 180
_MOST_TEXT = 8 * MAX_MIB << 20
_MOST_FILES = 4 * (KEPT + 1)
_NAME = re.compile(r"\w[\w-]{0,120}/\w[\w.-]{0,60}")


def fetch(api: Api, namespace: str, node: str, kubeconfig: str | None, context: str | None) -> dict[str, str]:
    """Returns, by name, what a vendor may get of each file."""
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
            unpack(read_output(config, namespace, pod["metadata"]["name"], _COMMAND, seconds=_SECONDS))
        )
    except Exception as error:  # a damaged archive raises errors of many kinds
        denied = isinstance(error, ApiError) and error.denied
        why = "you may not exec into it" if denied else printable(str(error), 200)
        raise GpugateError(f"the agent's pod on {node} gave no evidence: {why}") from error


def unpack(data: bytes) -> Iterator[tuple[str, str]]:
    """A node can send anything. A report that was cut short gives what it has."""
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for entry, _ in zip(archive, range(_MOST_FILES), strict=False):
            if entry.isfile() and _NAME.fullmatch(entry.name) and (file := archive.extractfile(entry)):
                content = file.read(_MOST_TEXT)
                text = _gunzipped(content) if entry.name.endswith(".gz") else content
                name = entry.name.removesuffix(".gz")
                if text and (kept := for_vendor(name.partition("/")[2], text.decode(errors="replace"))):
                    yield name, kept


def _gunzipped(data: bytes) -> bytes:
    """NVIDIA's script appends a gzip member for each of its sections."""
    text = bytearray()
    while data and len(text) < _MOST_TEXT:
        member = zlib.decompressobj(wbits=31)
        try:
            text += member.decompress(data, _MOST_TEXT - len(text))
        except zlib.error:
            break
        data = member.unused_data
    return bytes(text)
