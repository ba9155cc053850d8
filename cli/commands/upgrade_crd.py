"""`gpugate upgrade-crd`, a hidden command. The chart's hook runs it, because Helm never updates `crds/`."""

from pathlib import Path

import click
import yaml

from cli import options
from cli.connection import connect
from gpugate.util.errors import InputError

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@click.command(hidden=True)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.kubeconfig
@options.context
def command(file: Path, kubeconfig: str | None, context: str | None) -> None:
    """Give an installed CRD the schema and the columns in FILE. `helm upgrade` runs this."""
    try:
        definition = yaml.safe_load(file.read_text())
        name, versions = definition["metadata"]["name"], definition["spec"]["versions"]
    except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{file} is not a CustomResourceDefinition: {error!r}") from error
    connect(kubeconfig, context).patch(f"{_DEFINITIONS}/{name}", {"spec": {"versions": versions}})
    click.echo(f"{name} is up to date.")
