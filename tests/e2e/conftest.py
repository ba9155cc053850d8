import pytest

from sandbox.boot_tests import wait_for_boot_tests
from sandbox.stage import Stage
from sandbox.tiers.full import FullCluster


@pytest.fixture(scope="session")
def shared_cluster():
    with FullCluster() as cluster:
        yield cluster


@pytest.fixture
def values():
    """The Helm values that `cluster` is installed with; override it or parametrize it. None installs nothing.

    Each change costs a `helm upgrade`, so let the tests of a module share theirs.
    """
    return {}


@pytest.fixture
def cluster(shared_cluster, values):
    """Real kubelets with the chart installed. Afterwards the hardware is healthy and no node is held."""
    if values is not None:
        shared_cluster.install(values)
        wait_for_boot_tests(shared_cluster)
    yield shared_cluster
    Stage(shared_cluster).tidy()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fails a test that would pass, but has left a hold. `cluster` cleans up afterwards in either case."""
    result = yield
    if cluster := item.funcargs.get("cluster"):
        Stage(cluster).require_no_holds()
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    cluster = item.funcargs.get("shared_cluster")
    if report.failed and cluster:
        report.sections.append(("the cluster", cluster.save_state()))
    return report
