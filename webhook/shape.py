"""Describes the parts of a pod that the mutation reads, so that an error can name the malformed field."""

from typing import Annotated, Any, Required

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from gpugate.api.record import Json
from gpugate.util.errors import InputError
from gpugate.util.text import printable

Object = dict[str, Any] | None


class _Named(TypedDict):
    name: str


class _Mount(_Named):
    mountPath: str


class _ClaimUse(_Named, total=False):
    request: str | None


class _Claim(_Named, total=False):
    resourceClaimName: str | None
    resourceClaimTemplateName: str | None


class _Resources(TypedDict, total=False):
    limits: Object
    requests: Object
    claims: list[_ClaimUse] | None


class _Capabilities(TypedDict, total=False):
    add: list[str] | None


class _Security(TypedDict, total=False):
    capabilities: _Capabilities | None


class _Body(TypedDict, total=False):
    resources: _Resources | None
    env: list[_Named] | None
    volumeMounts: list[_Mount] | None
    securityContext: _Security | None


class _Container(_Body, total=False):
    name: str  # a template may leave it to its operator, as Knative's do


class _InitContainer(_Body, _Named):
    pass


class _Projected(TypedDict, total=False):
    sources: list[dict[str, Any]] | None


class _Volume(_Named, total=False):
    projected: _Projected | None


class _Expression(TypedDict, total=False):
    values: list[Any] | None


class _Term(TypedDict, total=False):
    matchExpressions: list[_Expression] | None


class _NodeSelector(TypedDict, total=False):
    nodeSelectorTerms: list[_Term] | None


class _NodeAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: _NodeSelector | None


class _Affinity(TypedDict, total=False):
    nodeAffinity: _NodeAffinity | None


class _Spec(TypedDict, total=False):
    containers: Required[Annotated[list[_Container], Field(min_length=1)]]
    initContainers: list[_InitContainer] | None
    volumes: list[_Volume] | None
    resourceClaims: list[_Claim] | None
    resources: _Resources | None
    affinity: _Affinity | None
    tolerations: list[dict[str, Any]] | None
    imagePullSecrets: list[Any] | None
    nodeSelector: Object
    runtimeClassName: str | None
    schedulerName: str | None
    securityContext: Object
    os: Object


_Annotations = TypedDict(
    "_Annotations", {"gpugate.io/checks": str | None, "gpugate.io/run-in": str | None}, total=False
)


class _Metadata(TypedDict, total=False):
    labels: Object
    annotations: _Annotations | None
    ownerReferences: list[dict[str, Any]] | None


@with_config(ConfigDict(strict=True))
class _Pod(TypedDict, total=False):
    metadata: _Metadata | None
    spec: Required[_Spec]


_POD = TypeAdapter(_Pod)


def check_pod(pod: Json) -> None:
    """Raises InputError if a field that the mutation reads has the wrong type. Other fields are ignored."""
    try:
        _POD.validate_python(pod)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise InputError(printable(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}")) from error
