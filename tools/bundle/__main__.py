"""Builds the bundle as a zip application, from this checkout and from wheels for the target machine."""

import platform
import re
import shutil
import sys
import tempfile
import zipapp
from pathlib import Path

import click

from gpugate.util.errors import GpugateError
from sandbox.paths import PROJECT
from sandbox.shell import run

MAX_BYTES = 50_000_000
_GLIBC_MINOR = 28  # as in RHEL 8. NumPy has no wheels for an older one
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
# What selftest, preflight and explain import. nccl4py also asks for cuda-core, which its bindings do not use.
_WHEELS = (
    *("annotated-types", "click", "cuda-bindings", "cuda-pathfinder", "nccl4py", "numpy", "nvidia-ml-py"),
    *("pydantic", "pydantic_core", "python-json-logger", "PyYAML", "typing-inspection", "typing_extensions"),
    *("webencodings", "h2", "hpack", "hyperframe"),
)
_SOURCES = ("cli", "gpugate", "monitor", "preflight", "LICENSE")
_UNUSED = ("bin", "nccl/core", "numpy/**/tests", "**/*.pyi", "**/*.pxd", "**/*.a", "**/direct_url.json")


@click.command()
@click.option("--python-version", default="{}.{}".format(*sys.version_info), show_default=True)
@click.option(
    "--arch",
    type=click.Choice(list(_ARCHITECTURES), case_sensitive=False),
    default=platform.machine(),
    show_default=True,
)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default="dist/gpugate-selftest")
def main(python_version: str, arch: str, output: Path) -> None:
    """Build one executable file that runs selftest, preflight and explain."""
    version = re.fullmatch(r"3\.(\d+)(\.\d+)?", python_version)
    if not version or int(version[1]) < 11:
        raise click.BadParameter(f"write 3.11 or later, not {python_version}", param_hint="PYTHON_VERSION")
    python, architecture = f"3.{version[1]}", _ARCHITECTURES[arch]
    with tempfile.TemporaryDirectory() as scratch:
        folder, built = Path(scratch, "packages"), Path(scratch, "bundle")
        try:
            _install_wheels(folder, python, architecture)
        except GpugateError as error:
            message = f"cannot get the wheels for Python {python} on {architecture}: {error}"
            raise click.ClickException(message) from error
        _copy_sources(folder)
        start = Path(__file__).with_name("start.py").read_text()
        call = f"main({python!r}, {architecture!r}, '2.{_GLIBC_MINOR}')"
        (folder / "__main__.py").write_text(f"{start}\n\n{call}\n")
        zipapp.create_archive(folder, built, interpreter="/usr/bin/env python3", compressed=True)
        size = built.stat().st_size
        if size >= MAX_BYTES:
            raise click.ClickException(f"the bundle has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        output.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(built, output)
    output.chmod(0o755)
    click.echo(f"{output}: {size / 1e6:.1f} MB, for Python {python} on {architecture}")


def _install_wheels(folder: Path, python: str, architecture: str) -> None:
    """Installs the dependencies for the target machine into a folder, and deletes their unused files."""
    # For pip, a manylinux tag does not include the older tags, so all of them are listed.
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _GLIBC_MINOR + 1))]
    run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"),
        *("--only-binary=:all:", f"--python-version={python}", f"--target={folder}"),
        *(f"--platform={tag}_{architecture}" for tag in tags),
        f"--constraint={PROJECT / 'constraints.txt'}",
        *_WHEELS,
        timeout=900,
    )
    for path in [path for pattern in _UNUSED for path in folder.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    # These are namespace packages, which would lose to an ordinary package of that name on the machine.
    for package in ("cuda", "nccl"):
        (folder / package / "__init__.py").touch()


def _copy_sources(folder: Path) -> None:
    for name in _SOURCES:
        source, target = PROJECT / name, folder / name
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(source, target)


main()
