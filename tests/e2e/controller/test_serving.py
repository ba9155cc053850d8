"""The manual's example of the label gpugate.io/serving, through a reboot by hand and an uninstall."""

from click.testing import CliRunner

from cli.main import main
from sandbox.incidents import History
from sandbox.inference import endpoints
from sandbox.paths import PROJECT
from sandbox.scenes.workloads import gpu_of
from sandbox.shell import wait_for
from sandbox.workloads import node_of


def lose_a_gpu(cluster, stage, namespace):
    """Returns the replica that has then left the Service."""
    served_by = wait_for(
        "three replicas", lambda: len(found := endpoints(cluster.api, namespace)) == 3 and found
    )
    pod = stage.pod(namespace, min(served_by))
    stage.inject("xid-79", node_of(pod), gpu_of(stage, pod))
    wait_for("it to leave", lambda: endpoints(cluster.api, namespace) == served_by - {min(served_by)})
    return pod


def apply_example(cluster, stage):
    namespace = stage.namespace(opted_in=False)
    cluster.kubectl("apply", "-n", namespace, "-f", PROJECT / "examples/workloads/serving.yaml")
    return namespace


def test_a_reboot_by_hand_brings_the_replicas_and_then_the_node_back(cluster, stage):
    namespace = apply_example(cluster, stage)
    node = node_of(lose_a_gpu(cluster, stage, namespace))
    history = History(cluster, node)

    result = CliRunner().invoke(main, ["sandbox", "reboot", node])

    assert (result.exit_code, result.output) == (0, f"{node}: rebooted\n")
    wait_for("gpugate to see the reboot", lambda: history.find("Rebooted"), 120)
    wait_for("three replicas again", lambda: len(endpoints(cluster.api, namespace)) == 3, 120)
    stage.delete_namespaces()  # so that the GPU is free for its test
    wait_for("the node to be back in service", lambda: not stage.is_held(node), 120)


def test_an_uninstall_puts_the_replica_back(cluster, stage):
    namespace = apply_example(cluster, stage)
    pod = lose_a_gpu(cluster, stage, namespace)

    cluster.uninstall()

    try:
        wait_for("it to be back", lambda: pod["metadata"]["name"] in endpoints(cluster.api, namespace), 20)
    finally:
        cluster.install()
        wait_for("the new installation to take the hold over", lambda: stage.is_held(node_of(pod)))
    stage.force_release(node_of(pod))
