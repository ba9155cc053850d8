import pytest

from gpugate.api import names
from gpugate.kube.client import namespaced
from sandbox.cluster import NAMESPACE
from sandbox.scenes import all_scenes

SLOW = ["bad-driver", "nvlink-domain"]  # each starts a fleet of agents


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param(scene, id=scene.name, marks=[pytest.mark.slow] if scene.name in SLOW else [])
        for scene in all_scenes()
        if scene.needs_many_nodes
    ],
)
def test_the_scene_happens_in_full(cluster, stage, scene):
    cluster.install(scene.values)
    try:
        scene.play(stage)  # raises at the first claim that is not true
        stage.require_no_holds()
    finally:
        stage.delete_namespaces()
        cluster.reset()
        cluster.api.delete(namespaced(NAMESPACE, "configmaps", names.STATE_CONFIGMAP))
        cluster.apply_chart()

    assert stage.left_out == []
