import re
from decimal import Decimal

import pytest

from gpugate.api import names
from gpugate.config.resources import ResourceNames
from gpugate.kube.claims import read_claim
from gpugate.util.errors import InputError
from tests.unit.webhook.pods import (
    ALL,
    GPU,
    IMAGE,
    RDMA,
    admit_in_pod,
    check,
    checks,
    claim_object,
    container,
    environment,
    pod,
    policies,
    request_of,
    skipped,
)
from webhook.containers import TOKEN_PATH
from webhook.limit_ranges import Bounds

SITE = {"name": "site", "container": {"image": "site:1", "command": ["probe"]}}


def limits(admitted, name="nvml"):
    return check(admitted, name)["resources"]["limits"]


def choosing(text):
    return pod(annotations={names.CHECKS_ANNOTATION: text})


def test_devices_are_summed_from_limits_or_requests_and_rdma_goes_only_to_nccl():
    admitted = admit_in_pod(
        pod(container("a", {GPU: "2000m", RDMA: 1}), container("b", requests={GPU: 3, RDMA: "1"}))
    )

    assert checks(admitted) == ALL
    assert limits(admitted) == limits(admitted, "dcgm-diag") == {GPU: "5"}
    assert limits(admitted, "nccl-loopback") == {GPU: "5", RDMA: "2"}
    assert (request_of(check(admitted, "nvml")).gpus, request_of(check(admitted, "nvml")).rdma) == (5, False)
    assert request_of(check(admitted, "nccl-loopback")).rdma


@pytest.mark.parametrize(
    "original",
    [
        pod(container(limits={"cpu": 1})),
        pod(container(limits={GPU: "0", RDMA: 1})),
        pod(container(limits={"nvidia.com/mlnxnics": 8})),
        pod(container(), initContainers=[container("setup", {GPU: 1})]),
        pod(annotations={"kubernetes.io/config.mirror": "x"}),
        choosing(" "),
    ],
)
def test_a_pod_with_nothing_to_check_is_untouched(original):
    assert admit_in_pod(original) == original


def test_a_wide_gpu_glob_does_not_take_a_nic_for_a_gpu():
    original = pod(container(limits={"nvidia.com/a100": 2, "nvidia.com/hostdev": 4}))

    assert limits(admit_in_pod(original, {"resourceNames": {"gpu": ["nvidia.com/*"]}})) == {
        "nvidia.com/a100": "2"
    }


@pytest.mark.parametrize(
    ("position", "order", "gpus"),
    [("append", [None, None, "nvml"], "3"), ("prepend", ["nvml", None, None], "4")],
)
def test_position_decides_the_order_and_the_count(position, order, gpus):
    inits = [container("big", {GPU: 4}), container("beside", {GPU: 1}, restartPolicy="Always")]
    original = pod(
        container(limits={GPU: 2}), initContainers=inits, annotations={names.CHECKS_ANNOTATION: "nvml"}
    )

    admitted = admit_in_pod(original, {"injection": {"position": position}})

    assert [
        environment({"env": [], **c}).get("GPUGATE_CHECK") for c in admitted["spec"]["initContainers"]
    ] == order
    assert limits(admitted) == {GPU: gpus}


def test_a_gpu_that_only_a_sidecar_holds_is_checked_only_when_the_checks_come_first():
    original = pod(container(), initContainers=[container("beside", {GPU: 1}, restartPolicy="Always")])

    assert "prepend" in skipped(admit_in_pod(original))["nvml"]
    assert checks(admit_in_pod(original, {"injection": {"position": "prepend"}})) == ALL


def test_cpu_memory_and_storage_are_copied_from_the_largest_container():
    large = container(
        "b", {GPU: 1, "memory": "8e9", "hugepages-2Mi": "1Gi"}, {"cpu": 2, "ephemeral-storage": "1G"}
    )

    admitted = admit_in_pod(pod(container("a", {"memory": "64Mi"}), large, container("c")))

    assert check(admitted, "nvml")["resources"] == {
        "limits": {GPU: "1", "memory": "8e9"},
        "requests": {GPU: "1", "cpu": 2, "ephemeral-storage": "1G"},
    }


def test_a_small_helper_does_not_cramp_the_checks_of_an_unlimited_app():
    assert checks(admit_in_pod(pod(container("logs", {"memory": "64Mi"}), container("app", {GPU: 1})))) == ALL


@pytest.mark.parametrize(
    ("original", "needed"),
    [
        (pod(container(limits={GPU: 1, "memory": "512Mi"})), "1024Mi"),
        (pod(resources={"limits": {"memory": "3Gi"}}), "4096Mi"),
    ],
)
def test_a_check_that_the_memory_limit_cannot_hold_is_left_out(original, needed):
    admitted = admit_in_pod(original)

    assert checks(admitted) == ["nvml", "dcgm-diag"]
    assert f"below the {needed}" in skipped(admitted)["nccl-loopback"]


@pytest.mark.parametrize(
    "original",
    [
        pod(container(limits={"nvidia.com/mig-2g.20gb": 1})),
        pod(container(limits={"nvidia.com/gpu.shared": 1})),
        pod(nodeSelector={"nvidia.com/gpu.sharing-strategy": "mps"}),
        pod(nodeSelector={"nvidia.com/gpu.product": "Tesla-T4-SHARED"}),
        pod(nodeSelector={"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}),
    ],
)
def test_part_of_a_gpu_gets_no_check_that_loads_it(original):
    admitted = admit_in_pod(original, {"injection": {"mandatory": ALL, "custom": [SITE]}})

    assert checks(admitted) == ["nvml"]
    assert request_of(check(admitted, "nvml")).shared
    assert all("neighbour" in skipped(admitted)[name] for name in ("dcgm-diag", "nccl-loopback", "site"))


def test_windows_pods_and_capped_nics_leave_checks_out():
    assert "Linux" in skipped(admit_in_pod(pod(os={"name": "windows"})))["nvml"]
    split = pod(container("a", {GPU: 1, RDMA: 1}), container("b", {RDMA: 1}))
    assert list(skipped(admit_in_pod(split, bounds=Bounds({RDMA: Decimal(1)})))) == ["nccl-loopback"]


def test_a_suspended_image_leaves_out_only_its_own_checks():
    admitted = admit_in_pod(pod(), {"injection": {"custom": [SITE]}}, suspended=["site:1"])

    assert checks(admitted) == ALL
    assert "cannot be pulled" in skipped(admitted)["site"]


def test_only_the_gpu_requests_of_a_claim_are_mirrored_and_each_once():
    claims = {
        name: read_claim(claim_object(name, *classes), ResourceNames())
        for name, classes in (
            ("mixed", ["nic", "gpu.nvidia.com"]),
            ("gpus", ["gpu.nvidia.com"]),
            ("imex", ["x"]),
        )
    }
    first = [{"name": "mixed", "request": "r0"}, {"name": "gpus", "request": "r0"}, {"name": "imex"}]
    second = [{"name": "mixed", "request": "r1"}, {"name": "gpus"}]

    admitted = admit_in_pod(pod(container("a", claims=first), container("b", claims=second)), claims=claims)

    assert check(admitted, "nvml")["resources"] == {"claims": second}
    assert request_of(check(admitted, "nvml")).gpus is None
    assert checks(admit_in_pod(pod(container(claims=first[:1])), claims=claims)) == []


@pytest.mark.parametrize(
    ("text", "mandatory", "expected"),
    [
        ("nccl-loopback,nvml", [], ["nccl-loopback", "nvml"]),
        (" NVML ,, nvml\r\ndcgm-diag\n", [], ["nvml", "dcgm-diag"]),
        ("", ["nvml"], ["nvml"]),
        ("dcgm-diag", ["nvml", "dcgm-diag"], ["nvml", "dcgm-diag"]),
    ],
)
def test_the_annotation_chooses_and_orders_all_but_the_mandatory_checks(text, mandatory, expected):
    assert checks(admit_in_pod(choosing(text), {"injection": {"mandatory": mandatory}})) == expected


def test_a_disabled_check_runs_only_when_it_is_chosen_or_mandatory():
    off = {"checks": {"nvml": {"enabled": False}}}

    assert checks(admit_in_pod(pod(), off)) == ALL[1:]
    assert checks(admit_in_pod(choosing("nvml"), off)) == ["nvml"]
    assert checks(admit_in_pod(pod(), off | {"injection": {"mandatory": ["nvml"]}})) == ALL


def test_an_unknown_check_is_refused_as_plain_text():
    with pytest.raises(
        InputError, match=re.escape("' [31mx'; valid checks are nvml, dcgm-diag, nccl-loopback")
    ):
        admit_in_pod(choosing("nvml,\x1b[31mx"))


def test_a_look_alike_container_is_kept_and_the_pod_is_still_checked():
    original = pod(initContainers=[container("gpugate-nvml", command=["true"])])
    original["metadata"]["labels"] = {names.INJECTED_LABEL: "true"}

    admitted = admit_in_pod(original)

    assert admitted["spec"]["initContainers"][0] == original["spec"]["initContainers"][0]
    assert (checks(admitted), check(admitted, "nvml")["name"]) == (ALL, "gpugate-nvml-2")


def test_a_copy_that_lost_its_gpus_loses_its_checks_and_its_label():
    copy = admit_in_pod(pod())
    copy["spec"]["containers"] = [container()]

    admitted = admit_in_pod(copy)

    assert (admitted["spec"], admitted["metadata"]["labels"]) == ({"containers": [container()]}, {})


def test_a_namespace_overrides_only_the_keys_that_it_names():
    own = {"mode": "observe", "checks": {"dcgmDiag": {"level": 1}}, "mandatory": []}
    values = {
        "checks": {"dcgmDiag": {"level": 3}, "ncclLoopback": {"sizeMib": 64}},
        "injection": {"mandatory": ["nvml"], "namespaces": {"lab": own}},
    }

    lab, other = (
        request_of(check(admit_in_pod(pod(), values, namespace=name), "nvml")) for name in ("lab", "other")
    )

    assert (lab.observe, lab.checks.dcgm_diag.level, lab.checks.nccl_loopback.size_mib) == (True, 1, 64)
    assert (other.observe, other.checks.dcgm_diag.level) == (False, 3)
    assert checks(admit_in_pod(choosing(""), values, namespace="lab")) == []


def test_a_pod_that_is_tied_to_a_pool_takes_its_mode():
    values = {"mode": "observe", "pools": [{"name": "a", "selector": {"pool": "a"}, "mode": "block"}]}

    assert request_of(check(admit_in_pod(pod(), values), "nvml")).observe
    assert not request_of(check(admit_in_pod(pod(nodeSelector={"pool": "a"}), values), "nvml")).observe


def test_fabric_settings_reach_nccl_alone():
    env = {
        "HF_TOKEN": "x",
        "NCCL_A": "1",
        "FI_B": "$(NCCL_A)",
        "UCX_C": "$(HF_TOKEN)",
        "UCX_D": "$$(HF_TOKEN)",
    }
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("fabric-topo", "fabric-token", "data")]
    mounts.append({"name": "fabric-topo", "mountPath": "/dev/shm/"})
    token = {"name": "fabric-token", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}
    app = container(
        limits={GPU: 2}, env=[{"name": k, "value": v} for k, v in env.items()], volumeMounts=mounts
    )
    helper = container("helper", env=[{"name": "NCCL_OTHER", "value": "1"}])
    original = pod(helper, app, volumes=[{"name": "fabric-topo"}, token, {"name": "data"}])

    admitted = admit_in_pod(original, {"injection": {"inherit": {"mounts": ["fabric-*"]}}})

    nccl, nvml = check(admitted, "nccl-loopback"), check(admitted, "nvml")
    assert request_of(nccl).inherited == ("NCCL_A", "FI_B", "UCX_D")
    assert environment(nccl).keys() - environment(nvml).keys() == {"NCCL_A", "FI_B", "UCX_D"}
    assert [(mount["name"], mount["mountPath"]) for mount in nccl["volumeMounts"]] == [
        ("gpugate-shm", "/dev/shm"),
        ("gpugate-no-token", TOKEN_PATH),
        ("gpugate-checks", "/run/gpugate"),
        ("fabric-topo", "/fabric-topo"),
    ]


@pytest.mark.parametrize(
    ("devices", "security", "expected"),
    [
        ({RDMA: 1}, {"capabilities": {"add": ["IPC_LOCK", "NET_ADMIN"]}}, (["IPC_LOCK"], 0)),
        ({RDMA: 1}, {"privileged": True}, (["IPC_LOCK"], 0)),
        ({RDMA: 1}, {"capabilities": {"add": ["IPC_LOCK"]}, "runAsUser": 1000}, (["IPC_LOCK"], None)),
        ({RDMA: 1}, {}, (None, None)),
        ({}, {"privileged": True}, (None, None)),
    ],
)
def test_nccl_may_lock_memory_only_for_rdma_and_only_if_the_app_may(devices, security, expected):
    admitted = admit_in_pod(pod(container(limits={GPU: 2, **devices}, securityContext=security)))

    got = check(admitted, "nccl-loopback")["securityContext"]
    assert (got["capabilities"].get("add"), got.get("runAsUser")) == expected
    assert "add" not in check(admitted, "nvml")["securityContext"]["capabilities"]


def test_a_custom_check_gets_the_devices_and_its_own_volumes():
    given = {"image": IMAGE, "volumeMounts": [{"name": "scripts", "mountPath": "/scripts"}]}
    custom = {
        "name": "site",
        "container": given,
        "volumes": [{"name": "scripts", "emptyDir": {}}],
        "fabric": True,
    }
    values = {"injection": {"custom": [custom]}}

    admitted = admit_in_pod(pod(container(limits={GPU: 2, RDMA: 1})), values)

    mounted = [mount["name"] for mount in check(admitted, "site")["volumeMounts"]]
    assert checks(admitted) == [*ALL, "site"]
    assert limits(admitted, "site") == {GPU: "2", RDMA: "1"}
    assert mounted == ["gpugate-site-scripts", "gpugate-shm", "gpugate-no-token"]
    assert {*mounted, "gpugate-checks"} == {volume["name"] for volume in admitted["spec"]["volumes"]}
    assert admit_in_pod(admitted, values) == admitted
    assert "observe" in skipped(admit_in_pod(pod(), values | {"mode": "observe"}))["site"]


@pytest.mark.parametrize(
    ("injection", "message"),
    [
        ({"mandatory": ["nope"]}, "nope is unknown; valid are nvml"),
        ({"namespaces": {"a": {"mandatory": ["nope"]}}}, "nope is unknown"),
        ({"namespaces": {"a": {"checks": {"nvm": {}}}}}, "namespaces.a.checks.nvm: unknown key"),
        ({"custom": [SITE | {"name": "nvml"}]}, "nvml is the name of one of gpugate's own checks"),
        ({"custom": [SITE | {"container": {}}]}, "needs an image"),
        ({"custom": [SITE | {"container": {"image": "x", "resources": {}}}]}, "remove resources"),
        ({"custom": [SITE | {"container": {"image": "x", "env": {"A": "1"}}}]}, "env must be a list"),
        ({"custom": [SITE | {"container": {"image": "x", "volumeMounts": [{"name": "v"}]}}]}, "the mount v"),
        ({"minMemory": {"nvml": "lots"}}, "minMemory.nvml"),
    ],
)
def test_wrong_settings_are_refused_by_name(injection, message):
    with pytest.raises(InputError, match=message):
        policies({"injection": injection})
