"""`gpugate report` collects a GPU's history and its nodes' evidence into one archive."""

import tarfile
from pathlib import Path

import click

from cli import options
from cli.connection import connect
from cli.history.find import Subject, find_subject
from cli.report.fetch import fetch
from cli.report.page import page
from gpugate.api.report import Report
from gpugate.kube.client import GPUNODES, Api
from gpugate.kube.events import timestamp
from gpugate.util.errors import GpugateError, InputError
from gpugate.util.text import printable
from monitor.controller.cache.read_nodes import read_report
from monitor.repair.evidence import add_file

_MAX_NODES = 3  # the most nodes to fetch evidence from; a GPU that was moved has left evidence on several


@click.command()
@click.argument("subject", metavar="NODE|SERIAL")
@click.option(
    "--file",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the archive here. The file must not exist yet.",
)
@options.namespace
@options.kubeconfig
@options.context
def command(
    subject: str, path: Path | None, namespace: str, kubeconfig: str | None, context: str | None
) -> None:
    """Write an archive of evidence for a vendor's ticket.

    Name a node, or a GPU by its serial number. The archive's summary is also printed. To include the evidence
    from the node's disk, you need the right to exec into the pod of gpugate's agent.

    \b
    Example:
      gpugate report gpu-17 --file ticket.tar.gz
    """
    api = connect(kubeconfig, context)
    found, now = find_subject(api, subject), api.now()
    path = path or Path(f"gpugate-{found.name}-{timestamp(now).replace(':', '')}.tar.gz")
    if path.exists():
        raise InputError(f"{path} exists already, and is not overwritten")
    files, missing = _fetch_evidence(api, namespace, found, kubeconfig, context)
    gpunode = api.find(f"{GPUNODES}/{found.node}")
    text = page(found, read_report(gpunode) if gpunode else Report(), list(files), missing, now)
    try:
        with tarfile.open(path, "x:gz") as archive:
            for name, content in ({"report.txt": text} | files).items():
                add_file(archive, f"gpugate-{found.name}/{name}", content.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    click.echo(text)
    click.echo(printable(f"Written to {path}. Look through it before you send it."), err=True)


def _fetch_evidence(
    api: Api, namespace: str, subject: Subject, kubeconfig: str | None, context: str | None
) -> tuple[dict[str, str], list[str]]:
    """Fetches the evidence from the nodes that the subject has most recently been in.

    Returns the text of each file by its name, and a phrase for each thing that is missing.
    """
    files: dict[str, str] = {}
    missing = []
    nodes = dict.fromkeys([subject.node, *(node for node, _ in reversed(subject.episodes()))])
    for node in list(nodes)[:_MAX_NODES]:
        try:
            fetched = fetch(api, namespace, node, kubeconfig, context)
            files |= {f"{node}/{name}": text for name, text in fetched.items()}
        except GpugateError as error:
            missing.append(str(error))
    if not any("nvidia-bug-report" in name for name in files):
        missing.append("a bug report; run nvidia-bug-report.sh on the drained node before it is rebooted")
    return files, missing
