import pytest

from gpugate.core import names
from gpugate.kube.client import namespaced
from sandbox.cluster import NAMESPACE
from tests.integration.controller.rig import Rig


@pytest.fixture
def rig(cluster):
    yield Rig(cluster)
    cluster.api.delete(namespaced(NAMESPACE, "configmaps", names.STATE_CONFIGMAP))
