"""Whether the nodes can pull the images of gpugate's own pods."""

from collections.abc import Sequence

from cli.doctor.result import Result, failed, grouped, ok, skipped
from cli.views.terminal import counted
from gpugate.api.record import Json

_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def judge_images(pods: Sequence[Json], namespace: str) -> Result:
    if not pods:
        return skipped("gpugate has no pod here")
    stuck = [
        (pod["metadata"]["name"], waiting.get("message") or f"{status['image']}: {waiting['reason']}")
        for pod in pods
        for status in pod["status"].get("containerStatuses", ())
        if (waiting := status["state"].get("waiting", {})).get("reason") in _CANNOT_PULL
    ]
    if not stuck:
        return ok(f"no pull is failing for gpugate's {counted(len(pods), 'pod')}")
    return failed(
        f"an image cannot be pulled for {counted(len(dict(stuck)), 'pod')}",
        grouped(stuck),
        fix="correct images.services, images.checks or images.pullSecrets with `helm upgrade`. To give up, "
        f"run `gpugate retire -n {namespace}` and then `helm uninstall gpugate -n {namespace} --no-hooks`",
    )
