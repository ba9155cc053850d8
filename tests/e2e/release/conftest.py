import pytest

from gpugate.kube.client import MAINTENANCES
from sandbox.registry import Registry


def _uninstall(cluster):
    cluster.installed = None
    cluster.helm("uninstall", "gpugate", "--ignore-not-found", "--no-hooks", "--wait")


@pytest.fixture(scope="session")
def registry(shared_cluster):
    return Registry(shared_cluster.processes, shared_cluster.network)


@pytest.fixture(scope="session")
def release(registry):
    return registry.publish()


@pytest.fixture
def cluster(shared_cluster):
    """Real kubelets with no gpugate, before the test and after it."""
    if not shared_cluster.api.find(MAINTENANCES):
        shared_cluster.install()  # for the CRDs, in which every test is searched for holds that it has left
    _uninstall(shared_cluster)
    yield shared_cluster
    _uninstall(shared_cluster)
