"""`make release`: publishes the images and the chart, and leaves the files of a release in dist/."""

import hashlib
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import click

from gpugate.util.errors import GpugateError, InputError
from sandbox.paths import PROJECT
from sandbox.release import Buildah, Builder, Destination, Docker, Release, publish
from sandbox.shell import progress, run

_BUILDERS: dict[str, type[Builder]] = {"docker": Docker, "buildah": Buildah}
_CHECKSUMS = "SHA256SUMS"


@click.command()
@click.option("--registry", default="", help="A host and a path, such as registry.example.com/ops.")
@click.option("--builder", type=click.Choice(list(_BUILDERS)), help="By default, the first that works here.")
@click.option("--platform", help="Such as linux/amd64,linux/arm64. By default, this machine's.")
@click.option("--build-arg", "arguments", multiple=True, help="An argument of the Dockerfile, as NAME=VALUE.")
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), default="dist")
def main(
    registry: str, builder: str | None, platform: str | None, arguments: tuple[str, ...], output: Path
) -> None:
    """Build and push both images and the chart, and build the wheel and the selftest's bundle."""
    options = [f"--build-arg={argument}" for argument in arguments]
    options += [f"--platform={platform}"] if platform else []
    try:
        destination = Destination(registry)
        release = _release(destination, _BUILDERS[builder or _working_builder()](*options), output)
    except InputError as error:
        raise click.UsageError(str(error)) from error
    except GpugateError as error:
        raise click.ClickException(str(error)) from error
    install = ("helm", "install", "gpugate", release.chart, *release.helm_flags)
    click.echo("\n  ".join(["\nPushed:", *release.images.values(), release.chart]))
    click.echo(f"The wheel, the selftest's bundle, the chart and {_CHECKSUMS} are in {output}. To install:")
    click.echo(f"  {shlex.join(install)} --namespace gpugate --create-namespace --wait")


def _working_builder() -> str:
    """Returns the name of the first image builder that works on this machine."""
    problems = []
    for name in _BUILDERS:
        try:
            run(name, "info", timeout=60)
        except GpugateError as error:
            problems.append(f"{name}: {str(error).strip().splitlines()[-1]}")
        else:
            return name
    raise GpugateError("\n  ".join(["a release needs a running Docker engine, or buildah", *problems]))


def _release(destination: Destination, builder: Builder, output: Path) -> Release:
    """Builds and publishes a release, and copies its files to `output`.

    The files are built first, so that a failed build pushes nothing. `output` changes only at the end.
    """
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpugate-release-") as scratch:
        folder = Path(scratch)
        with progress("Building the wheel"):
            run(sys.executable, "-m", "build", "--wheel", f"--outdir={folder}", PROJECT, timeout=900)
        with progress("Building the selftest's bundle"):
            run(sys.executable, "-m", "tools.bundle", f"--output={folder / 'gpugate-selftest'}", timeout=1800)
        release = publish(destination, builder, folder)
        files = sorted(folder.iterdir())
        sums = "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
        for file in files:
            shutil.copy(file, output)
    (output / _CHECKSUMS).write_text(sums)
    return release


if __name__ == "__main__":
    main()
