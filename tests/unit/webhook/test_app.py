"""The HTTP side: what is answered, and what is refused."""

import base64
import io
import json
from functools import cache

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from gpugate.api import names
from tests.unit.webhook import strategies
from tests.unit.webhook.pods import ALL, GPU, NOW, admit, container, pod, policies
from webhook.app import MAX_BODY_MIB, create_app
from webhook.metrics import Metrics
from webhook.mutation import Facts

EVERYTHING = policies({"injection": {"inherit": {"mounts": ["*"]}}, "images": {"pullSecrets": ["ours"]}})


def new_client(registry=None, chosen=None):
    app = create_app(chosen or policies(), lambda pod, namespace: Facts(NOW), Metrics(ALL, registry))
    return app.test_client()


def review(obj, **request):
    request = {"uid": "u-1", "namespace": "team", "operation": "CREATE", "object": obj, **request}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def respond(obj, **request):
    return new_client().post("/mutate", json=review(obj, **request)).json["response"]


def test_the_answer_is_a_patch_that_makes_the_mutated_pod():
    response = respond(pod())

    assert (response["uid"], response["allowed"], response["patchType"]) == ("u-1", True, "JSONPatch")
    assert jsonpatch.apply_patch(pod(), base64.b64decode(response["patch"]).decode()) == admit(pod())


@pytest.mark.parametrize(
    ("obj", "asked"),
    [
        (admit(pod()), {}),
        (pod(container()), {}),
        (pod(), {"operation": "UPDATE"}),
        (None, {"operation": "DELETE"}),
    ],
)
def test_nothing_to_change_means_no_patch(obj, asked):
    assert respond(obj, **asked) == {"uid": "u-1", "allowed": True}


def test_a_claim_that_cannot_be_read_gets_checks_and_a_warning():
    app = container(claims=[{"name": "gpus"}])

    response = respond(pod(app, resourceClaims=[{"name": "gpus", "resourceClaimName": "mine"}]))

    assert response["allowed"]
    assert "could not read the ResourceClaim mine" in response["warnings"][0]
    assert b"gpugate-nvml" in base64.b64decode(response["patch"])


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("", 400, "not valid JSON"),
        ('{"kind": ', 400, "not valid JSON"),
        (b'"\xff"', 400, "not valid JSON"),
        ("[" * 100_000, 400, "recursion limit"),
        ("[]", 400, "not an AdmissionReview"),
        (json.dumps(review(pod()) | {"kind": "Pod"}), 400, "not an AdmissionReview"),
        (json.dumps(review(pod(), uid=None)), 400, "no request.uid"),
        (json.dumps(review(pod() | {"kind": "Deployment"})), 400, "not a Pod"),
        (json.dumps(review(pod(container() | {"resources": "8 GPUs"}))), 400, "spec.containers.0.resources"),
        (" " * ((MAX_BODY_MIB << 20) + 1), 413, "over the limit of 6 MiB"),
    ],
    ids=range(10),
)
def test_a_malformed_request_is_refused_with_its_cause(body, status, message):
    response = new_client().post("/mutate", data=body)

    assert response.status_code == status
    assert message in response.json["message"]


def test_a_chunked_body_over_the_limit_is_refused_too():
    environ = {
        "wsgi.input": io.BytesIO(b" " * (7 << 20)),
        "wsgi.input_terminated": True,
        "CONTENT_LENGTH": "",
    }

    assert new_client().post("/mutate", environ_overrides=environ).status_code == 413


@cache
def client_of_everything():
    return new_client(chosen=EVERYTHING)


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@settings(deadline=None, derandomize=True, max_examples=200)
@given(strategies.pods(), st.data(), st.sampled_from([None, 1, "x", [], {}, [None], [{}], {"name": 1}]))
def test_no_wrong_value_in_a_pod_crashes_the_webhook(original, data, wrong):
    damaged = json.loads(json.dumps(admit(original)))
    fields = list(places(damaged))
    parent, key = fields[data.draw(st.integers(0, len(fields) - 1))]
    parent[key] = wrong

    assert client_of_everything().post("/mutate", json=review(damaged)).status_code in (200, 400)


def test_each_outcome_is_counted_and_present_from_the_start():
    registry = CollectorRegistry()
    client = new_client(registry)
    tiny = pod(container(limits={GPU: 1, "memory": "1Mi"}))
    for obj in (pod(), pod(), tiny, pod(container()), pod(annotations={names.CHECKS_ANNOTATION: "x"}), 1):
        client.post("/mutate", json=review(obj))

    expected = {"injected": 2, "skipped": 1, "untouched": 1, "refused": 1, "invalid": 1, "error": 0}
    counted = {
        key: registry.get_sample_value("gpugate_admissions_total", {"outcome": key}) for key in expected
    }
    assert counted == expected
    assert registry.get_sample_value("gpugate_admission_skipped_checks_total", {"check": "nvml"}) == 1


MANDATORY = policies({"injection": {"mandatory": ["nccl-loopback"]}})


def respond_where_mandatory(obj, **request):
    body = json.dumps(review(obj, **request))  # in the API server's order, with the pod last
    return new_client(chosen=MANDATORY).post("/mutate", data=body).json["response"]


def test_a_pod_that_cannot_be_read_is_told_why_where_a_check_is_mandatory():
    response = respond_where_mandatory({"kind": "Pod", "spec": {"containers": 7}})

    assert (response["uid"], response["allowed"]) == ("u-1", False)
    assert "spec.containers" in response["status"]["message"]


@pytest.mark.parametrize(
    ("obj", "why"),
    [
        (pod(container(limits={GPU: 8, "memory": "32Mi"})), "memory limit"),
        (pod(container(), initContainers=[container("warm", {GPU: 1})]), "only init containers"),
    ],
)
def test_a_pod_that_loses_a_mandatory_check_gets_a_warning(obj, why):
    [warning] = respond_where_mandatory(obj)["warnings"]

    assert "mandatory check nccl-loopback" in warning
    assert why in warning
    assert "warnings" not in respond(obj)
