"""What `doctor` says of other systems' settings, and the metric of a withdrawn GPU."""

import pytest

from cli.doctor.neighbours import judge_autoscaler, judge_dra, judge_remediation
from gpugate.api import names
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.config.loading import parse_settings
from gpugate.config.root import Settings
from monitor.controller.capacity_metrics import withdrawn_gauge
from sandbox.paths import PROJECT
from tests.unit.views.fleets import fleet_of, healthy_node
from tests.unit.views.objects import GPU, device, gpunode, node, resource_slice

STATUS, STARTUP = f"--status-taint={names.UNHEALTHY_TAINT}", f"--startup-taint {names.UNVERIFIED_TAINT}"


def says(result):
    return f"{result.outcome}: {result.message} {' '.join(result.details)} {result.fix}"


def workload(name, **pod):
    return {"metadata": {"name": name}, "spec": {"template": {"spec": pod}}}


def autoscaler(flags, image="registry.example/autoscaling/cluster-autoscaler:v1"):
    return [workload("ca", containers=[{"image": image, "command": ["./ca"], "args": flags.split()}])]


@pytest.mark.parametrize(
    ("deployments", "managed", "taints", "cordon", "expected"),
    [
        ([], False, [], False, "skipped"),
        (autoscaler("", "x/cluster-autoscaler-operator:1"), False, [], False, "skipped"),
        (autoscaler(""), True, [], False, f"give it {STATUS}"),
        (autoscaler(STATUS), True, [], False, "ok"),
        (autoscaler(f"{STATUS}-disk"), True, [], False, f"give it {STATUS}"),
        ([], True, [], False, "up  set quarantine.cordon=true"),
        ([], True, [names.UNVERIFIED_TAINT], True, f"or use the taint {names.UNVERIFIED_TAINTS[1]}"),
        ([], True, [names.UNVERIFIED_TAINTS[1]], True, "ok"),
        (autoscaler(f"{STATUS} {STARTUP}"), True, [names.UNVERIFIED_TAINT], False, "ok"),
    ],
)
def test_the_cluster_autoscaler_must_know_the_taints(deployments, managed, taints, cordon, expected):
    settings = Settings.model_validate({"quarantine": {"cordon": cordon}})
    fleet = fleet_of(healthy_node("n1", taints=taints))

    assert expected in says(
        judge_autoscaler(deployments, reports_status=managed, fleet=fleet, settings=settings)
    )


def test_a_taint_that_aks_will_not_let_go_is_named():
    fleet = fleet_of((node(taints=[names.UNVERIFIED_TAINT]), gpunode(spec=GpuNodeSpec(admit=True))))

    result = judge_autoscaler([], reports_status=False, fleet=fleet, settings=Settings())

    assert "--node-init-taints" in says(result)


@pytest.mark.parametrize(
    ("tolerated", "annotations", "expected"),
    [
        (None, {}, "failed: there is no DaemonSet"),
        ([names.UNHEALTHY_TAINT], {}, f"it does not tolerate {GPU} add those taints to customDsTolerations"),
        ([names.UNHEALTHY_TAINT, GPU], {}, "failed: machine-deletion-remediation needs OpenShift"),
        ([names.UNHEALTHY_TAINT, GPU], {"machine.openshift.io/machine": "a/b"}, "ok"),
    ],
)
def test_medik8s_must_be_able_to_act_on_a_held_gpu_node(tolerated, annotations, expected):
    settings = parse_settings((PROJECT / "examples/repair/medik8s.yaml").read_text(), source="example")
    tolerations = [{"key": key, "operator": "Exists"} for key in tolerated or ()]
    agents = [workload("self-node-remediation-ds", tolerations=tolerations)] if tolerated else []
    sample_node, fleet = (
        {"metadata": {"annotations": annotations}},
        fleet_of(healthy_node("n1", taints=[GPU])),
    )

    assert expected in says(judge_remediation(agents, sample_node, fleet, settings))


@pytest.mark.parametrize(
    ("version", "device_class", "offered", "expected"),
    [
        ("v1.34.3", {}, {}, "ok"),
        ("v1.34.3-gke.1", {"extendedResourceName": GPU}, {}, "failed: on Kubernetes 1.34"),
        ("v1.35.0", {"extendedResourceName": GPU}, {}, "ok"),
        ("v1.35.0", {}, {"allowMultipleAllocations": True}, "ConsumableShares"),
    ],
)
def test_dra_features_that_change_what_a_check_gets_are_named(version, device_class, offered, expected):
    slices = [resource_slice([device("gpu-0", 0) | offered])]

    assert expected in says(judge_dra({"gitVersion": version}, [{"spec": device_class}], slices))


def test_only_a_node_with_no_fault_counts_as_having_withdrawn_devices():
    short = {"allocatable": {GPU: 6}}
    fleet = fleet_of(
        healthy_node("whole"),
        healthy_node("short", **short),
        healthy_node("faulty", GpuXidFault="True", **short),
    )

    samples = withdrawn_gauge({member.node.name: member.node for member in fleet}).samples

    assert [(sample.labels["node"], sample.value) for sample in samples] == [("short", 2)]
