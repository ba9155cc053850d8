"""Publishes a release: both images, and a chart whose default values name them by digest.

`make release` and the sandbox's own registry both publish through `publish`.
"""

import json
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpugate import __version__
from gpugate.config.root import Images
from gpugate.util.errors import GpugateError, InputError
from sandbox.images import build_context
from sandbox.programs import tool
from sandbox.shell import progress, run

# The Dockerfile's targets, which are also the keys under `images` in the values, and their repositories.
REPOSITORIES = {"services": "gpugate", "checks": "gpugate-checks"}
_BUILD_SECONDS = 3 * 3600  # another architecture is emulated
_HOST = r"(?:localhost|[a-z0-9-]+(?:\.[a-z0-9-]+)+)(?::\d+)?|[a-z0-9-]+:\d+"
_PATH = r"(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)*"


@dataclass(frozen=True)
class Destination:
    """A registry's host, with the path under which the release goes."""

    prefix: str

    def __post_init__(self) -> None:
        if not re.fullmatch(f"(?:{_HOST}){_PATH}", self.prefix):
            raise InputError(
                "REGISTRY must be a registry's host and a path in lower case, with no scheme, "
                f"such as registry.example.com/ops; it is {self.prefix!r}"
            )

    @property
    def is_plain_http(self) -> bool:
        """Says whether the registry is on this machine, where Docker too expects no TLS."""
        return self.prefix.partition("/")[0].partition(":")[0] in ("localhost", "127.0.0.1")

    @property
    def helm_flags(self) -> tuple[str, ...]:
        return ("--plain-http",) if self.is_plain_http else ()


@dataclass(frozen=True)
class Release:
    chart: str  # such as oci://registry.example.com/ops/charts/gpugate
    helm_flags: tuple[str, ...]  # what Helm needs in order to fetch this version of it
    images: Mapping[str, str]  # `services` and `checks`, each with its tag and digest


class Builder(ABC):
    """A program that builds images. It gets `options`, such as `--build-arg=...`, for each build."""

    def __init__(self, *options: str) -> None:
        self._options = options

    @abstractmethod
    def build(self, context: Path, target: str, name: str) -> None: ...

    @abstractmethod
    def push(self, context: Path, target: str, name: str, *, plain_http: bool) -> str:
        """Pushes what `build` has built, and returns its digest."""


class Docker(Builder):
    def build(self, context: Path, target: str, name: str) -> None:
        self._buildx(context, target, "--output=type=cacheonly")

    def push(self, context: Path, target: str, name: str, *, plain_http: bool) -> str:
        with tempfile.TemporaryDirectory() as folder:
            metadata = Path(folder, "metadata.json")
            self._buildx(context, target, f"--tag={name}", "--push", f"--metadata-file={metadata}")
            return str(json.loads(metadata.read_text())["containerimage.digest"])

    def _buildx(self, context: Path, target: str, *output: str) -> None:
        command = ("docker", "buildx", "build", f"--target={target}", *self._options, *output)
        run(*command, context, timeout=_BUILD_SECONDS)


def _buildah(*arguments: str | Path) -> str:
    return run("buildah", *arguments, timeout=_BUILD_SECONDS)


class Buildah(Builder):
    def __init__(self, *options: str, buildah: Callable[..., str] = _buildah) -> None:
        if any(option.startswith("--platform=") and "," in option for option in options):
            raise InputError("a release for several platforms needs BUILDER=docker")
        super().__init__(*options)
        self._buildah = buildah
        self._built: dict[str, str] = {}

    def build(self, context: Path, target: str, name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            image_id = Path(folder, "id")
            own = ("--layers", f"--target={target}", f"--iidfile={image_id}")
            self._buildah("build", *own, *self._options, context)
            self._built[name] = image_id.read_text().strip().removeprefix("sha256:")

    def push(self, context: Path, target: str, name: str, *, plain_http: bool) -> str:
        with tempfile.TemporaryDirectory() as folder:
            digest = Path(folder, "digest")
            own = (f"--digestfile={digest}", *(["--tls-verify=false"] if plain_http else []))
            self._buildah("push", *own, self._built[name], f"docker://{name}")
            return digest.read_text().strip()


def publish(destination: Destination, builder: Builder, folder: Path) -> Release:
    """Builds and pushes the release, and leaves the chart's archive in the folder.

    Nothing is pushed until both images are built, and the chart goes last. So a failure never leaves a
    chart that names a missing image.
    """
    names = {target: f"{destination.prefix}/{name}:{__version__}" for target, name in REPOSITORIES.items()}
    images = {}
    with build_context() as context:
        for target, name in names.items():
            with progress(f"Building the {target} image"):
                builder.build(context, target, name)
        for target, name in names.items():
            with progress(f"Pushing {name}"):
                digest = builder.push(context, target, name, plain_http=destination.is_plain_http)
            images[target] = f"{name}@{digest}"
        archive = package_chart(context / "charts/gpugate", images, folder)
    charts = f"oci://{destination.prefix}/charts"
    with progress(f"Pushing {charts}/gpugate"):
        run(tool("helm"), "push", archive, charts, *destination.helm_flags)
    return Release(f"{charts}/gpugate", (f"--version={__version__}", *destination.helm_flags), images)


def package_chart(source: Path, images: Mapping[str, str], folder: Path) -> Path:
    """Returns an archive of the chart with these images as its defaults. The values keep their comments."""
    with tempfile.TemporaryDirectory() as scratch:
        chart = shutil.copytree(source, Path(scratch, "gpugate"))
        values = (chart / "values.yaml").read_text()
        for key, placeholder in Images().model_dump(include=set(images)).items():
            line = f"\n  {key}: {placeholder}\n"
            if values.count(line) != 1:
                raise GpugateError(f"the chart's images.{key} is not {placeholder}: run `make generate`")
            values = values.replace(line, f"\n  {key}: {json.dumps(images[key])}\n")
        (chart / "values.yaml").write_text(values)
        run(tool("helm"), "package", chart, f"--destination={folder}")
    return folder / f"gpugate-{__version__}.tgz"
