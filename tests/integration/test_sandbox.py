from gpugate.kube.client import namespaced
from sandbox.cluster import GPU
from sandbox.shell import wait_for


def test_the_scheduler_places_a_gpu_pod_on_the_node_that_has_gpus(cluster, namespace):
    cluster.add_node("cpu", gpus=0)
    cluster.add_node("gpu")
    container = {"name": "main", "image": "unused", "resources": {"limits": {GPU: "8"}}}
    pods = namespaced(namespace, "pods")
    cluster.api.create(pods, {"metadata": {"name": "one"}, "spec": {"containers": [container]}})

    assert wait_for("a node", lambda: cluster.api.get(f"{pods}/one")["spec"].get("nodeName")) == "gpu"
