"""Installs the programs that the sandbox runs."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from gpugate.util.errors import GpugateError
from sandbox.paths import cache_dir
from sandbox.shell import progress, run

KUBERNETES = os.environ.get("GPUGATE_KUBERNETES") or "1.34.3"
CONDA_PACKAGES = (
    f"kubernetes-server={KUBERNETES}",
    f"kubernetes-node={KUBERNETES}",
    f"kubernetes-client={KUBERNETES}",
    "kubernetes-helm=4.2",
    "etcd=3.4",
)
CNI_PLUGINS = Path("/usr/lib/cni")

# Each Debian package, with a program or a file that shows that it is there.
COMPILER = {"gcc": "cc", "g++": "c++", "libc6-dev": "/usr/include/stdio.h"}
FULL_TIER = {
    "buildah": "buildah",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "containernetworking-plugins": f"{CNI_PLUGINS}/ptp",
    "debian-archive-keyring": "/usr/share/keyrings/debian-archive-keyring.gpg",
    "debootstrap": "debootstrap",
    "iproute2": "ip",
    "iptables": "iptables",
    "runc": "runc",
}


@cache
def tools_dir() -> Path:
    """Returns the folder of Kubernetes' programs, etcd and Helm, which are fetched on first use."""
    return conda_environment(*CONDA_PACKAGES) / "bin"


def conda_environment(*packages: str) -> Path:
    """Returns a folder in the cache that has these packages of conda-forge. They are fetched on first use."""
    prefix = cache_dir() / f"tools-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"
    with (cache_dir() / "tools.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            with progress(f"Installing {', '.join(packages)} from conda-forge into {prefix}"):
                asyncio.run(_install_conda(prefix, packages))
            (prefix / "complete").touch()
    return prefix


def tool(name: str) -> Path:
    """Returns the path of one of Kubernetes' programs, of etcd or of Helm."""
    return tools_dir() / name


async def _install_conda(prefix: Path, packages: tuple[str, ...]) -> None:
    import rattler

    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=cache_dir() / "conda/index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache_dir() / "conda/packages", show_progress=False)
    except Exception as error:  # rattler's errors have no common base
        raise GpugateError(f"cannot install from conda-forge: {error}") from error


def install_debian(packages: dict[str, str]) -> None:
    """Installs those of the Debian packages that the machine lacks."""
    missing = [
        name for name, sign in packages.items() if not (shutil.which(sign) or os.access(sign, os.F_OK))
    ]
    if not missing:
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise GpugateError(f"please install these first (Debian's names): {' '.join(missing)}")
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    with progress(f"Installing {', '.join(missing)} with apt-get"):
        # One unreachable source fails the update, though the packages may well come from another.
        run("sh", "-c", "apt-get update || true", env=env)
        run("apt-get", "install", "--yes", "--no-install-recommends", *missing, env=env, timeout=900)


def unpacked_from_debian(package: str) -> Path:
    """Returns a folder with the files of a Debian package. To install a server's package would start it."""
    return _unpacked(package, [package], 'apt-get download "$@"')


def unpacked_with_libraries(*packages: str) -> Path:
    """Returns one folder with several packages, and with the libraries that a minimal Debian may lack."""
    download = """
        libraries() { apt-cache depends "$@" | awk '$1 ~ /Depends:/ && /: lib/ && !/libc6/ {print $2}'; }
        apt-get download "$@" $(libraries "$@") $(libraries $(libraries "$@"))
    """
    return _unpacked("+".join(packages), list(packages), download)


def _unpacked(package: str, packages: list[str], download: str) -> Path:
    target = cache_dir() / "debian" / package
    target.parent.mkdir(exist_ok=True)
    script = f"""
        set -e; cd "$1"; shift
        download() {{
            {download}
        }}
        download "$@" || {{ apt-get update || true; download "$@"; }}
        for file in ./*.deb; do dpkg-deb --extract "$file" root; done
    """
    with (target.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with (
                progress(f"Fetching Debian's {package} into {target}"),
                tempfile.TemporaryDirectory(dir=target.parent) as scratch,
            ):
                run("sh", "-c", script, "sh", scratch, *packages, timeout=900)
                Path(scratch, "root").replace(target)
    return target
