"""Server-side dry runs: the real API server calls the webhook, and then judges what came back."""

import json
import os
import re
import signal
import socket
import ssl
import time
from contextlib import ExitStack
from http.client import HTTPResponse

import pytest
from hypothesis import HealthCheck, given, settings

from gpugate.api import names
from gpugate.kube.client import ApiError, namespaced
from gpugate.kube.pods import check_of
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from sandbox.workloads import running_in
from tests.integration.dra import GROUP, served
from tests.integration.webhook.serving import HOST, ca_bundle, dry_run, metric, start_webhook
from tests.unit.webhook import strategies
from tests.unit.webhook.pods import (
    ALL,
    GPU,
    IMAGE,
    RDMA,
    check,
    checks,
    claim_object,
    container,
    pod,
    skipped,
)
from webhook.containers import TOKEN_PATH
from webhook.worker import REQUEST_SECONDS

CUSTOM = {"name": "site", "enabled": False, "container": {"image": IMAGE, "command": ["true"]}}
RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
NON_ROOT = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


@pytest.fixture(scope="module")
def webhook(shared_cluster):
    yield start_webhook(
        shared_cluster, {"injection": {"custom": [CUSTOM]}, "images": {"pullSecrets": ["ours"]}}
    )
    shared_cluster.reset()


@pytest.fixture
def cluster(shared_cluster, webhook):
    return shared_cluster


def verdict(cluster, namespace, manifest):
    """The pod's QoS class, or the status with which it was refused."""
    try:
        return dry_run(cluster, namespace, manifest)["status"]["qosClass"]
    except ApiError as error:
        return error.status


def set_quota(cluster, namespace, hard):
    path = namespaced(namespace, "resourcequotas")
    cluster.api.create(path, {"metadata": {"name": "quota"}, "spec": {"hard": hard}})
    wait_for("the quota", lambda: cluster.api.get(f"{path}/quota")["status"].get("used"), every=0.05)


def set_limits(cluster, namespace, *limits):
    body = {"metadata": {"name": "limits"}, "spec": {"limits": limits}}
    cluster.api.create(namespaced(namespace, "limitranges"), body)


def test_only_gpu_pods_of_opted_in_namespaces_reach_the_webhook(cluster, webhook, new_namespace):
    def calls():
        return metric(webhook.fetch("/metrics"), "gpugate_admission_duration_seconds_count")

    inside, before = new_namespace(), calls()
    label = f"{names.PREFLIGHT_LABEL}={names.PREFLIGHT_ENABLED}"
    cluster.kubectl("label", "namespace", "kube-system", NAMESPACE, label)
    try:
        for namespace in (new_namespace(opted_in=False), "kube-system", NAMESPACE):
            assert checks(dry_run(cluster, namespace, pod())) == []
    finally:
        cluster.kubectl("label", "namespace", "kube-system", NAMESPACE, f"{names.PREFLIGHT_LABEL}-")
    for limits in ({"cpu": 1}, {"nvidia.com/hostdev": 1}, {"nvidiaxcom/gpu": 1}, None):
        assert checks(dry_run(cluster, inside, pod(container(limits=limits)))) == []
    assert calls() == before

    assert checks(dry_run(cluster, inside, pod())) == ALL
    for name in ("nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared"):
        assert checks(dry_run(cluster, inside, pod(container(limits={name: 1})))) == ["nvml"]
    assert calls() == before + 3


def test_a_gpu_under_an_unknown_name_reaches_the_webhook_and_what_only_resembles_one_does_not(
    cluster, webhook, namespace
):
    def calls_for(resources):
        before = metric(webhook.fetch("/metrics"), "gpugate_admission_duration_seconds_count")
        for name in resources:
            assert checks(dry_run(cluster, namespace, pod(container(limits={name: 1})))) == []
        return metric(webhook.fetch("/metrics"), "gpugate_admission_duration_seconds_count") - before

    assert calls_for(["nvidia.com/h200", "nvidia.com/GH100_H100_SXM5_80GB", "example.com/gpu"]) == 3
    assert calls_for(["nvidia.com/h100-ib", "amd.com/gpu", "example.com/h264"]) == 0


def test_a_sandbox_is_known_by_the_handler_of_its_runtime_class(cluster, namespace):
    def limits():
        return check(dry_run(cluster, namespace, pod(runtimeClassName="untrusted")), "nvml")["resources"]

    classes = "/apis/node.k8s.io/v1/runtimeclasses"
    cluster.api.create(classes, {"metadata": {"name": "untrusted"}, "handler": "runsc"})
    try:
        assert wait_for("the check to get GPUs", limits)["limits"] == {GPU: "8"}
    finally:
        cluster.api.delete(f"{classes}/untrusted")


@pytest.mark.parametrize("place", ["node", "pod"])
def test_any_pod_keeps_its_qos_class_and_its_quota_and_limit_range_verdicts(cluster, new_namespace, place):
    pairs = [(new_namespace(), new_namespace(opted_in=False)) for _ in range(2)]
    for namespace in pairs[1]:
        set_quota(cluster, namespace, {"requests.memory": "24Gi", "limits.cpu": "10", f"requests.{GPU}": "9"})
        set_limits(
            cluster,
            namespace,
            {"type": "Container", "max": {"cpu": "4", "memory": "16Gi"}, "default": {"memory": "2Gi"}}
            | {"min": {"cpu": "1m"}, "maxLimitRequestRatio": {"memory": "4096"}},
            {"type": "Pod", "max": {"memory": "32Gi"}},
        )
    seen = set()

    @settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(strategies.pods())
    def same_verdicts(manifest):
        manifest["metadata"]["annotations"] = running_in(place)
        for inside, outside in pairs:
            expected = verdict(cluster, outside, manifest)
            assert verdict(cluster, inside, manifest) == expected
            seen.add((inside, expected))

    same_verdicts()
    free, limited = ({outcome for home, outcome in seen if home == inside} for inside, _ in pairs)
    assert free == {"BestEffort", "Burstable", "Guaranteed"}
    assert {"Burstable", 403} <= limited


def test_a_quota_is_charged_the_same(cluster, new_namespace):
    manifest = pod(
        container("a", {GPU: 2, RDMA: 1, "cpu": 2, "memory": "4Gi"}),
        container("b", {GPU: 3, "cpu": 3, "memory": "2Gi"}),
        initContainers=[container("beside", {GPU: 1, "cpu": 1, "memory": "1Gi"}, restartPolicy="Always")],
    )
    used = {f"requests.{GPU}": "6", f"requests.{RDMA}": "1", "limits.cpu": "6", "requests.memory": "7Gi"}
    namespace = new_namespace()
    set_quota(cluster, namespace, used)

    created = cluster.api.create(namespaced(namespace, "pods"), manifest)

    assert (checks(created), created["status"]["qosClass"]) == (ALL, "Guaranteed")
    assert cluster.api.get(namespaced(namespace, "resourcequotas", "quota"))["status"]["used"] == used


def test_a_limit_on_gpus_per_container_leaves_the_checks_out_and_the_pod_in(cluster, namespace):
    set_limits(cluster, namespace, {"type": "Container", "max": {GPU: "4"}})
    split = pod(container("a", {GPU: 4}), container("b", {GPU: 4}), annotations=running_in("pod"))

    admitted = wait_for("the LimitRange", lambda: skipped(dry_run(cluster, namespace, split)))

    assert "LimitRange" in admitted["nvml"]
    split["metadata"]["annotations"] = {}
    assert check(dry_run(cluster, namespace, split), "nvml")["resources"]["limits"] == {GPU: "0"}


@pytest.mark.parametrize(
    "maximum", [{RDMA: "1"}, {"hugepages-2Mi": "1Gi", "memory": "8Gi"}, {"nvidia.com/mig-1g.10gb": "0"}]
)
def test_a_limit_on_a_resource_that_the_checks_do_not_use_lets_the_pod_in(cluster, namespace, maximum):
    def limits():
        return check(dry_run(cluster, namespace, pod(annotations=running_in("pod"))), "nvml")["resources"][
            "limits"
        ]

    set_limits(cluster, namespace, {"type": "Container", "max": maximum})

    wait_for("the LimitRange", lambda: limits() == maximum | {GPU: "8"})


def test_a_restricted_pod_stays_restricted_and_its_checks_get_no_token(cluster, new_namespace):
    namespace = new_namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    app = container(limits={GPU: 8, RDMA: 1}, securityContext=RESTRICTED)
    chosen = {names.CHECKS_ANNOTATION: ",".join([*ALL, "site"])}

    admitted = dry_run(cluster, namespace, pod(app, annotations=chosen, securityContext=NON_ROOT))

    volumes = {volume["name"]: volume for volume in admitted["spec"]["volumes"]}
    assert checks(admitted) == [*ALL, "site"]
    for injected in admitted["spec"]["initContainers"]:
        kinds = {kind for mount in injected["volumeMounts"] for kind in volumes[mount["name"]]}
        assert kinds <= {"name", "emptyDir", "downwardAPI"}
    (token,) = admitted["spec"]["containers"][0]["volumeMounts"]
    assert token["mountPath"] == TOKEN_PATH
    assert "projected" in volumes[token["name"]]
    assert verdict(cluster, namespace, pod()) == 403


def test_the_pull_secrets_of_the_service_account_are_kept(cluster, namespace):
    account = namespaced(namespace, "serviceaccounts")
    cluster.api.create(account, {"metadata": {"name": "own"}, "imagePullSecrets": [{"name": "theirs"}]})

    admitted = wait_for("the account", lambda: dry_run(cluster, namespace, pod(serviceAccountName="own")))

    assert admitted["spec"]["imagePullSecrets"] == [{"name": "theirs"}, {"name": "ours"}]


def test_a_pod_that_is_admitted_again_is_unchanged_and_a_forged_check_is_replaced(cluster, namespace):
    first = dry_run(cluster, namespace, pod(tolerations=[{"operator": "Exists"}]))
    assert dry_run(cluster, namespace, first)["spec"] == first["spec"]

    forged = json.loads(json.dumps(first))
    check(forged, "nvml").update(image=IMAGE, command=["true"])
    assert dry_run(cluster, namespace, forged)["spec"] == first["spec"]


def test_an_unknown_check_is_refused_with_the_valid_ones(cluster, namespace):
    with pytest.raises(
        ApiError, match="'nvlm'; valid checks are nvml, dcgm-diag, nccl-loopback, compute, nccl-peers, site"
    ):
        dry_run(cluster, namespace, pod(annotations={names.CHECKS_ANNOTATION: "nvlm"}))


@pytest.mark.dra
def test_claims_of_gpus_are_mirrored_and_other_claims_trigger_nothing(cluster, namespace):
    def using(*claims):
        app = container(claims=[{"name": name} for name, _ in claims])
        return dry_run(cluster, namespace, pod(app, resourceClaims=[{"name": n, f: n} for n, f in claims]))

    def create(obj):
        cluster.api.create(namespaced(namespace, f"{obj['kind'].lower()}s", group=GROUP), served(obj))

    template, claim = "resourceClaimTemplateName", "resourceClaimName"
    assert checks(using(("gpus", template))) == ALL  # a claim that cannot be read yet may be for GPUs
    create(claim_object("gpus", "gpu.nvidia.com"))
    create(claim_object("imex", "compute-domain-default-channel.nvidia.com"))
    create(claim_object("slice", "mig.nvidia.com", kind="ResourceClaim"))

    both = using(("gpus", template), ("imex", template))
    assert checks(both) == ALL
    assert all(
        container["resources"] == {"claims": [{"name": "gpus"}]}
        for container in both["spec"]["initContainers"]
    )
    assert "initContainers" not in using(("imex", template))["spec"]
    assert checks(using(("slice", claim))) == ["nvml"]


def test_admissions_are_counted_across_workers_but_dry_runs_leave_no_trace(cluster, webhook, namespace):
    def injected():
        return metric(webhook.fetch("/metrics"), "gpugate_admissions_total", outcome="injected")

    before = injected()
    dry_run(cluster, namespace, pod())
    assert injected() == before
    assert cluster.api.get(namespaced(namespace, "events"))["items"] == []

    request = {"uid": "1", "object": pod()}
    review = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    with ExitStack() as stack:  # held open together, so that they spread over the workers
        for client in [stack.enter_context(connect(cluster, webhook)) for _ in range(20)]:
            client.sendall(head(len(review)) + review.encode())
            assert answer(client)[0] == 200
    assert injected() == before + 20
    expiry = metric(webhook.fetch("/metrics"), "gpugate_webhook_certificate_expiry_timestamp_seconds")
    assert expiry > time.time() + 100 * 86400


def test_workers_that_are_killed_are_replaced_and_the_counts_go_on(cluster, webhook, namespace):
    def calls():
        return metric(webhook.fetch("/metrics"), "gpugate_admission_duration_seconds_count")

    def workers():
        return [int(pid) for pid in re.findall(r"Booting worker with pid: (\d+)", webhook.process.log())]

    before, old = calls(), workers()
    for pid in old:
        os.kill(pid, signal.SIGKILL)
    wait_for("new workers", lambda: len(workers()) == 2 * len(old))

    assert checks(dry_run(cluster, namespace, pod())) == ALL
    assert calls() == before + 1


def connect(cluster, webhook):
    context = ssl.create_default_context(cadata=ca_bundle(cluster).decode())
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context.wrap_socket(
        socket.create_connection(("127.0.0.1", webhook.port), 20), server_hostname=HOST
    )


def head(length):
    return f"POST /mutate HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {length}\r\n\r\n".encode()


def answer(client):
    response = HTTPResponse(client)
    response.begin()
    return response.status, json.loads(response.read())


def test_clients_that_stall_are_cut_off_and_hold_up_nobody(cluster, webhook, namespace):
    with ExitStack() as stack:
        silent = stack.enter_context(socket.create_connection(("127.0.0.1", webhook.port), 20))
        in_head, oversized, *in_body = [stack.enter_context(connect(cluster, webhook)) for _ in range(24)]
        in_head.sendall(b"POST /mut")
        for client in in_body:
            client.sendall(head(100) + b"{")

        oversized.sendall(head(1 << 30))
        status, body = answer(oversized)
        assert (status, body["message"]) == (413, "the body is over the limit of 6 MiB")
        assert checks(dry_run(cluster, namespace, pod())) == ALL

        for client in (silent, in_head, *in_body):
            client.settimeout(REQUEST_SECONDS * 5)
        assert {answer(client)[0] for client in in_body} == {408}
        for client in (silent, in_head):
            while client.recv(4096):  # raises if the server never hangs up
                pass
    assert all(
        check_of(container) for container in dry_run(cluster, namespace, pod())["spec"]["initContainers"]
    )
