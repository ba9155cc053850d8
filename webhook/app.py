"""AdmissionReview in, JSON Patch out."""

import base64
import logging
import time
from collections.abc import Callable

from flask import Flask, Response, request
from pydantic_core import from_json, to_json
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    RequestEntityTooLarge,
    RequestTimeout,
)

from gpugate.core.errors import InputError
from gpugate.core.policy import Policies
from gpugate.core.record import Json
from webhook.metrics import Metrics, Outcome
from webhook.mutation import Facts, Mutation, mutate
from webhook.patch import operations
from webhook.shape import check_pod

log = logging.getLogger(__name__)

# The API server takes 3 MiB from its client, and adds defaults and managed fields.
MAX_BODY_MIB = 6
_INCOMPLETE = "the body did not arrive in full and in time"
_REVIEW = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}


def create_app(policies: Policies, facts: Callable[[Json, str], Facts], metrics: Metrics) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.post("/mutate")
    def admit() -> Response:
        started = time.perf_counter()
        asked = _read_review(_read_body())
        outcome, answer = decide(asked)
        body = to_json({**_REVIEW, "response": {"uid": asked["uid"], **answer}})
        if not asked.get("dryRun"):
            metrics.admissions[outcome].inc()
        metrics.seconds.observe(time.perf_counter() - started)
        return Response(body, content_type="application/json")

    def decide(asked: Json) -> tuple[Outcome, Json]:
        if asked.get("operation", "CREATE") != "CREATE" or asked.get("subResource"):
            return Outcome.UNTOUCHED, {"allowed": True}  # a pod's containers are fixed once it exists
        pod, namespace = asked["object"], str(asked.get("namespace", ""))
        try:
            mutation = mutate(pod, policies.of(namespace), facts(pod, namespace))
        except InputError as error:
            log.info("pod refused", extra={"namespace": namespace, "reason": str(error)})
            return Outcome.REFUSED, {"allowed": False, "status": {"code": 400, "message": str(error)}}
        if not asked.get("dryRun"):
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
    limit, stated = MAX_BODY_MIB << 20, request.content_length or 0  # a chunked body states no length
    try:
        body = request.input_stream.read(limit + 1) if stated <= limit else b""
    except OSError as error:
        raise RequestTimeout(_INCOMPLETE) from error
    if max(stated, len(body)) > limit:
        raise RequestEntityTooLarge(f"the body is over the limit of {MAX_BODY_MIB} MiB")
    if len(body) < stated:
        raise RequestTimeout(_INCOMPLETE)
    return body


def _read_review(body: bytes) -> Json:
    """The `request` of an AdmissionReview of a pod."""
    try:
        review = from_json(body, allow_inf_nan=False)  # it stops at 200 levels of nesting
    except ValueError as error:
        raise BadRequest(f"the body is not valid JSON: {error}") from error
    if not isinstance(review, dict) or any(review.get(key) != value for key, value in _REVIEW.items()):
        raise BadRequest("the body is not an AdmissionReview of admission.k8s.io/v1")
    asked = review.get("request")
    if not isinstance(asked, dict) or not isinstance(asked.get("uid"), str):
        raise BadRequest("the AdmissionReview has no request.uid")
    if asked.get("operation", "CREATE") == "CREATE" and not asked.get("subResource"):
        pod = asked.get("object")
        if not isinstance(pod, dict) or pod.get("kind", "Pod") != "Pod":
            raise BadRequest("request.object is not a Pod")
        try:
            check_pod(pod)
        except InputError as error:
            raise BadRequest(f"request.object is not a Pod: {error}") from error
    return asked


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
