"""The webhook's HTTP endpoint. It takes an AdmissionReview of a pod, and answers with a JSON Patch."""

import base64
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from flask import Flask, Response, request
from pydantic_core import from_json, to_json
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    RequestEntityTooLarge,
    RequestTimeout,
)

from gpugate.api.record import Json
from gpugate.checking.policy import Policies
from gpugate.kube.pods import is_mirror
from gpugate.util.errors import InputError
from gpugate.util.nesting import parse_json
from gpugate.util.text import printable
from webhook.metrics import Metrics, Outcome
from webhook.mutation import Facts, Mutation, mutate
from webhook.patch import operations
from webhook.shape import check_pod

log = logging.getLogger(__name__)

# The API server accepts up to 3 MiB from its client, and then adds defaults and managed fields.
MAX_BODY_MIB = 6
# How much of an oversized body is read and thrown away. The API server escapes each < and > into six bytes,
# so a crafted pod can arrive at several times its original size.
_MAX_DISCARDED_MIB = 32
_HEAD_BYTES = 16384  # how much of a body is searched for the request's uid and namespace
_KUBELETS = "system:nodes"  # the group that kubelets authenticate as
_INCOMPLETE = "the body did not arrive in full and in time"
_REVIEW = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}


def create_app(policies: Policies, facts: Callable[[Json, str], Facts], metrics: Metrics) -> Flask:
    """Returns the Flask app. `facts` is called with each pod and its namespace."""
    app = Flask(__name__, static_folder=None)

    @app.post("/mutate")
    def admit() -> Response:
        started = time.perf_counter()
        body = _read_body()
        try:
            admission = _read_review(body)
            outcome, answer = decide(admission)
        except Exception as error:
            admission = _read_head(body)
            # After an HTTP error, the default failurePolicy admits the pod unchecked. So if a check is
            # mandatory, refuse the pod with a normal response.
            if not admission or not must_check(admission["namespace"]):
                raise
            outcome, answer = _refused(admission["namespace"], _why_unreadable(error))
        reply = to_json({**_REVIEW, "response": {"uid": admission["uid"], **answer}})
        if not admission.get("dryRun"):
            metrics.admissions[outcome].inc()
        metrics.seconds.observe(time.perf_counter() - started)
        return Response(reply, content_type="application/json")

    def must_check(namespace: str) -> bool:
        """Says whether a pod that cannot be given its checks must be refused."""
        policy = policies.of(namespace)
        return bool(policy.mandatory) and not policy.observes({})

    def decide(admission: Json) -> tuple[Outcome, Json]:
        """Returns the outcome for the metrics, and the AdmissionReview's response."""
        if admission.get("operation", "CREATE") != "CREATE" or admission.get("subResource"):
            return Outcome.UNTOUCHED, {"allowed": True}  # a pod's containers are fixed once it exists
        pod, namespace = admission["object"], str(admission.get("namespace", ""))
        try:
            known = facts(pod, namespace)
            if is_mirror(pod):
                known = replace(
                    known, from_kubelet=_KUBELETS in admission.get("userInfo", {}).get("groups", ())
                )
            mutation = mutate(pod, policies.of(namespace), known)
        except InputError as error:
            return _refused(namespace, str(error))
        except Exception:
            _refuse_if_malformed(pod)
            raise
        if not admission.get("dryRun"):
            for check in mutation.skipped:
                metrics.skipped[check].inc()
        return _outcome(mutation), _allowed(pod, mutation)

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        code = error.code or 500
        metrics.admissions[Outcome.ERROR if code >= 500 else Outcome.INVALID].inc()
        status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
        return Response(
            to_json(status | {"message": error.description}), code, content_type="application/json"
        )

    return app


def _read_body() -> bytes:
    """Reads the request's body, but stops just past the limit."""
    limit, stated = MAX_BODY_MIB << 20, request.content_length or 0  # a chunked body states no length
    try:
        body = request.input_stream.read(limit + 1 if stated <= limit else _HEAD_BYTES)
    except OSError as error:
        if stated > limit:
            return b""
        raise RequestTimeout(_INCOMPLETE) from error
    if len(body) < stated <= limit:
        raise RequestTimeout(_INCOMPLETE)
    return body


def _read_head(body: bytes) -> Json:
    """Returns the request's fields that come before the pod, or an empty dict if they cannot be read.

    These fields are enough to refuse a pod whose own JSON is too large or broken.
    """
    with suppress(ValueError, TypeError, LookupError):
        head = body[:_HEAD_BYTES].partition(b'"object"')[0]
        admission: Json = from_json(head, allow_partial=True)["request"]
        if isinstance(admission["uid"], str) and isinstance(admission["namespace"], str):
            return admission
    return {}


def _why_unreadable(error: Exception) -> str:
    """Returns the message that refuses an unreadable pod. It first discards the rest of a large body."""
    if isinstance(error, RequestEntityTooLarge):
        # The API server reads no answer until it has sent everything.
        with suppress(OSError):
            for _ in range(_MAX_DISCARDED_MIB):
                request.input_stream.read(1 << 20)
    if not isinstance(error, HTTPException):
        log.exception("cannot mutate a pod")
    cause = error.description if isinstance(error, HTTPException) else printable(repr(error), 200)
    return f"gpugate cannot read this pod, and a check is mandatory in its namespace: {cause}"


def _refused(namespace: str, why: str) -> tuple[Outcome, Json]:
    log.info("pod refused", extra={"namespace": namespace, "reason": why})
    return Outcome.REFUSED, {"allowed": False, "status": {"code": 400, "message": why}}


def _read_review(body: bytes) -> Json:
    """Returns the `request` of an AdmissionReview of a pod, or raises an HTTP error that names the cause."""
    if max(request.content_length or 0, len(body)) > MAX_BODY_MIB << 20:
        raise RequestEntityTooLarge(f"the body is over the limit of {MAX_BODY_MIB} MiB")
    try:
        review = parse_json(body)
    except ValueError as error:
        raise BadRequest(f"the body is not valid JSON: {error}") from error
    if not isinstance(review, dict) or any(review.get(key) != value for key, value in _REVIEW.items()):
        raise BadRequest("the body is not an AdmissionReview of admission.k8s.io/v1")
    admission = review.get("request")
    if not isinstance(admission, dict) or not isinstance(admission.get("uid"), str):
        raise BadRequest("the AdmissionReview has no request.uid")
    if admission.get("operation", "CREATE") == "CREATE" and not admission.get("subResource"):
        pod = admission.get("object")
        if not isinstance(pod, dict) or pod.get("kind", "Pod") != "Pod":
            raise BadRequest("request.object is not a Pod")
    return admission


def _refuse_if_malformed(pod: Json) -> None:
    """Raises an error that names the field, if the pod has the wrong shape.

    An API server sends only pods that it has decoded, so this is worth doing only after a failure.
    """
    try:
        check_pod(pod)
    except InputError as error:
        raise BadRequest(f"request.object is not a Pod: {error}") from error


def _outcome(mutation: Mutation) -> Outcome:
    if mutation.checks:
        return Outcome.INJECTED
    return Outcome.SKIPPED if mutation.skipped else Outcome.UNTOUCHED


def _allowed(pod: Json, mutation: Mutation) -> Json:
    answer: Json = {"allowed": True}
    if patch := list(operations(pod, mutation.pod)):
        answer |= {"patchType": "JSONPatch", "patch": base64.b64encode(to_json(patch)).decode()}
    if mutation.warnings:
        answer["warnings"] = mutation.warnings
    return answer
