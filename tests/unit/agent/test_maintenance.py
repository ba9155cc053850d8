"""What the agent makes of a GpuNode that is in maintenance."""

from monitor.agent.cluster import view_gpunode
from tests.unit.controller.model import Model


def test_the_agent_reads_the_state_and_keeps_watching_the_gpus():
    model = Model()
    model.hold("n0")

    instructions = view_gpunode({"metadata": {"uid": "uid"}, "spec": model.spec().to_json()}).instructions

    assert (instructions.state, instructions.release_driver, instructions.acknowledged) == (
        "Maintenance",
        False,
        (),
    )
