import pytest

from sandbox.tiers.local import LocalCluster
from tests.integration.forked_controller import ForkedController
from tests.releases import LAST_RELEASE, extract_release


def pytest_configure(config):
    config.addinivalue_line("markers", "dra: needs DRA's API, which Kubernetes 1.32 serves only on request")


@pytest.fixture(scope="session")
def shared_cluster():
    """For fixtures of a wider scope than one test, which call `reset()` themselves when they end."""
    with LocalCluster() as cluster:
        cluster.controller_launcher = ForkedController
        cluster.apply_chart()
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """A real control plane with the chart's CRD, roles and policies, but no node and no service yet."""
    yield shared_cluster
    for service in shared_cluster.services:  # pytest shows this only for a test that failed
        print(f"--- {service.process.name}\n{service.process.log()[-3000:]}")
    shared_cluster.reset()


@pytest.fixture(scope="session")
def last_release(tmp_path_factory):
    """A folder with the source of the last release."""
    return extract_release(LAST_RELEASE, tmp_path_factory.mktemp("last-release"))
