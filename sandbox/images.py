"""Builds the project's Dockerfile with buildah, on base images that need no registry."""

import fcntl
import hashlib
import json
import os
import shutil
import ssl
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox.hardware.build import SOURCES
from sandbox.paths import PACKAGES_ROOT, PROJECT, cache_dir
from sandbox.shell import progress, run

# Plain Debian with Python, whose command sleeps: also the pods' pause image and the demo's workload.
BASE = "localhost/gpugate-base:sandbox"
SERVICES = "localhost/gpugate:sandbox"
CHECKS = "localhost/gpugate-checks:sandbox"
DCGM = "localhost/gpugate-dcgm:sandbox"
BUILD_ARGUMENTS = (f"--build-arg=BASE_IMAGE={BASE}", f"--build-arg=DCGM_IMAGE={DCGM}")
_SUITE = "trixie"
_PROJECT_FILES = ("Dockerfile", "LICENSE", "README.md", "constraints.txt", "pyproject.toml")


@contextmanager
def build_context() -> Iterator[Path]:
    """Yields a folder with the files that the Dockerfile needs, from a checkout or an installed wheel."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    with tempfile.TemporaryDirectory(prefix="gpugate-context-") as folder:
        context = Path(folder)
        for package in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
            unwanted = shutil.ignore_patterns("__pycache__", "project")
            shutil.copytree(PACKAGES_ROOT / package, context / package, ignore=unwanted)
        shutil.copytree(PROJECT / "charts", context / "charts")
        for name in _PROJECT_FILES:
            shutil.copy(PROJECT / name, context)
        yield context


@contextmanager
def dcgm_context() -> Iterator[Path]:
    """Yields the build context of an image with the `dcgmi` stand-in in the place of NVIDIA's program."""
    with tempfile.TemporaryDirectory(prefix="gpugate-dcgm-") as folder:
        context = Path(folder)
        shutil.copyfile(SOURCES / "dcgmi", context / "dcgmi")
        (context / "dcgmi").chmod(0o755)
        (context / "libdcgm.so.4").touch()
        (context / "Dockerfile").write_text(
            "FROM scratch\nCOPY dcgmi /usr/bin/\nCOPY libdcgm.so.4 /usr/lib/sandbox-linux-gnu/\n"
        )
        yield context


@contextmanager
def images_lock() -> Iterator[None]:
    """Keeps sandboxes that run side by side from changing their shared images at the same time."""
    with (cache_dir() / "images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@images_lock()
def build_images() -> Path:
    """Returns a folder in the OCI layout that holds the three images. Unchanged source builds nothing."""
    layout = cache_dir() / "images/layout"
    stamp = layout.with_name("built")
    with build_context() as context:
        digest = _digest(context)
        if stamp.exists() and stamp.read_text() == digest:
            return layout
        stamp.unlink(missing_ok=True)
        layout.parent.mkdir(exist_ok=True)
        if BASE not in buildah("images", "--format={{.Name}}:{{.Tag}}"):
            with progress(f"Making a Debian {_SUITE} base image with debootstrap (once; about 90 s)"):
                _build_base()
        with dcgm_context() as dcgm:
            buildah("build", "--timestamp=0", f"--tag={DCGM}", dcgm)
        for target, tag in (("services", SERVICES), ("checks", CHECKS)):
            with progress(f"Building the {target} image from the Dockerfile (minutes at first, then cached)"):
                buildah("build", "--layers", f"--target={target}", f"--tag={tag}", *BUILD_ARGUMENTS, context)
    with progress("Exporting the images"):
        _export(layout)
    stamp.write_text(digest)
    return layout


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        digest.update(bytes(path.relative_to(folder)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def buildah_command() -> tuple[str, ...]:
    """Returns the command that runs buildah on the sandbox's own store of images."""
    store = cache_dir() / "images"
    storage = (f"--root={store / 'storage'}", f"--runroot={store / 'locks'}", "--storage-driver=overlay")
    # A mount namespace of its own, so that an interrupted build leaves nothing mounted.
    program = shutil.which("buildah") or "buildah"
    return ("env", "BUILDAH_ISOLATION=chroot", "unshare", "--mount", program, *storage)


def buildah(*arguments: str | Path) -> str:
    return run(*buildah_command(), *arguments, timeout=1800)


def layers_of(image: str) -> list[str]:
    """Returns the digests of an image's uncompressed layers, in hexadecimal and the lowest first."""
    described = json.loads(buildah("inspect", "--type=image", image))
    return [_hex(layer) for layer in described["OCIv1"]["rootfs"]["diff_ids"]]


def _build_base() -> None:
    """Makes the base image with debootstrap, because the sandbox can pull from no public registry."""
    with tempfile.TemporaryDirectory(dir=cache_dir() / "images") as folder:
        root = Path(folder, "root")
        debootstrap = ("debootstrap", "--variant=minbase", "--include=python3,python3-venv", _SUITE, root)
        run("unshare", "--mount", *debootstrap, timeout=1800)
        for unneeded in (
            "var/cache/apt/archives",
            "var/lib/apt/lists",
            "usr/share/doc",
            "usr/share/locale",
            "dev",
        ):
            shutil.rmtree(root / unneeded)
            (root / unneeded).mkdir()
        # The build must reach the package index as this machine does, which may be through a proxy.
        environment = {name: os.environ[name] for name in ("PIP_INDEX_URL",) if name in os.environ}
        if bundle := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
            shutil.copy(bundle, root / "etc/ssl/builder.crt")
            environment["PIP_CERT"] = "/etc/ssl/builder.crt"
        environment["PATH"] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
        settings = " ".join(f"{name}={json.dumps(value)}" for name, value in environment.items())
        Path(folder, "Dockerfile").write_text(
            f'FROM scratch\nCOPY root /\nENV {settings}\nCMD ["sleep", "infinity"]\n'
        )
        buildah("build", f"--tag={BASE}", folder)


def _export(layout: Path) -> None:
    """Writes the images into the OCI layout, and removes the blobs that no image uses any more."""
    blobs = layout / "blobs/sha256"
    blobs.mkdir(parents=True, exist_ok=True)
    (layout / "index.json").unlink(missing_ok=True)
    for image in (BASE, CHECKS, SERVICES):
        layers = layers_of(image)
        # buildah compresses each layer that the layout lacks, which takes a minute for the large ones and
        # hides from it next time that they are there. So those are first put there as they are.
        if not all((blobs / layer).exists() for layer in layers[:-1] or layers):
            with tempfile.TemporaryDirectory(dir=layout.parent) as folder:
                buildah("push", "--disable-compression", image, f"dir:{folder}")
                for name in layers:
                    Path(folder, name).replace(blobs / name)
        buildah("push", image, f"oci:{layout}:{image}")
    used = set()
    for entry in json.loads((layout / "index.json").read_text())["manifests"]:
        manifest = json.loads((blobs / _hex(entry["digest"])).read_text())
        used |= {_hex(blob["digest"]) for blob in (entry, manifest["config"], *manifest["layers"])}
    for blob in blobs.iterdir():
        if blob.name not in used:
            blob.unlink()


def _hex(digest: str) -> str:
    return digest.removeprefix("sha256:")
