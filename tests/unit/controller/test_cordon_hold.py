"""Where the GPU stack does not tolerate the taint, a node is held by a cordon."""

import pytest

from gpugate.api import names
from gpugate.api.names import WAS_CORDONED_ANNOTATION as WAS_CORDONED
from gpugate.kube.stack import label_sums, read_intolerant
from tests.unit.controller.model import MINUTE, Model

GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


@pytest.fixture
def model():
    model = Model(mode="repair")
    model.edit("n0", taint_not_tolerated=True)
    return model


def test_it_has_the_same_labels_through_a_reboot_and_leaves_nothing_behind(model):
    model.fail("n0")
    node = model.node()
    assert (node.cordoned, node.taints, model.repairs()) == (True, (), ["reboot"])
    assert node.labels.keys() == {names.HELD_LABEL, names.HELD_SINCE_LABEL, names.SKIP_UPGRADE_LABEL}

    model.edit_node("n0", annotations=node.annotations | {WAS_CORDONED: "true"})
    model.recover("n0")
    model.reboot("n0")
    model.wait(5 * MINUTE)
    assert model.held() == {"n0"}
    model.answer("n0")

    model.wait(model.settings.history.probation)
    assert (model.node().cordoned, model.node().labels, model.node().annotations) == (False, {}, {})


def test_anothers_cordon_is_never_lifted(model):
    model.edit_node("n0", cordoned=True)
    model.heat("n0")
    model.settle()

    model.recover("n0")
    model.wait(10 * MINUTE)

    assert (model.state(), model.node().cordoned) == ("Healthy", True)


@pytest.mark.parametrize("whose", ["gpugate's", "another's"])
def test_a_cordon_that_is_lifted_during_the_hold_is_put_back(model, whose):
    model.edit_node("n0", cordoned=whose == "another's")
    model.heat("n0")
    model.settle()

    model.edit_node("n0", cordoned=False)

    assert model.held() == {"n0"}


def test_a_hold_changes_its_means_when_the_tolerations_change(model):
    model.fail("n0")
    model.settle()

    model.edit("n0", taint_not_tolerated=False)
    assert (model.node().cordoned, model.node().has_taint(names.UNHEALTHY_TAINT)) == (False, True)
    model.edit("n0", taint_not_tolerated=True)
    assert (model.node().cordoned, model.node().taints) == (True, ())


@pytest.mark.parametrize(
    ("name", "image", "spec", "bars"),
    [
        ("nvidia-driver-daemonset", "x", {"tolerations": [GPU_TOLERATION]}, True),
        (
            "plugin",
            "r/nvidia/k8s-device-plugin:1",
            {"nodeSelector": {"nvidia.com/gpu.deploy.x": "true"}},
            True,
        ),
        ("rdma-shared-dp", "x", {"nodeSelector": {"pool": "a"}}, True),
        ("rdma-shared-dp", "x", {"nodeSelector": {"pool": "b"}}, False),
        ("nvidia-driver-daemonset", "x", {"tolerations": [{"operator": "Exists"}]}, False),
        ("nvidia-driver-daemonset", "x", {"tolerations": [{"key": names.UNHEALTHY_TAINT}]}, False),
        ("log-shipper", "r/nvidia/pytorch:1", {}, False),
    ],
)
def test_only_a_daemon_set_that_this_nodes_devices_need_decides(name, image, spec, bars):
    template = {"spec": {"containers": [{"image": image, "securityContext": {"privileged": True}}], **spec}}

    found = read_intolerant({"metadata": {"name": name}, "spec": {"template": template}})

    assert bool(found and found.selects(label_sums({"pool": "a", "zone": "b"}))) == bars


def test_a_fault_that_passes_by_itself_gets_the_taint_so_an_administrators_cordon_stays(model):
    model.heat("n0")
    assert (model.node().cordoned, model.node().has_taint(names.UNHEALTHY_TAINT)) == (False, True)

    model.edit_node("n0", cordoned=True)
    model.recover("n0")
    model.wait(5 * MINUTE)

    assert (model.state(), model.node().cordoned, model.node().taints) == ("Healthy", True, ())


@pytest.mark.parametrize("event", ["a permanent fault", "a reboot"])
def test_the_taint_gives_way_to_a_cordon_once_the_stack_has_to_restart(model, event):
    model.heat("n0")
    model.settle()

    if event == "a reboot":
        model.reboot("n0")
    else:
        model.fail("n0")

    assert (model.node().cordoned, model.node().has_taint(names.UNHEALTHY_TAINT)) == (True, False)
