"""DRA's objects, in the version of its API that the sandbox serves. Tests that use them are marked `dra`."""

from sandbox.control_plane import BETA_DRA

GROUP = f"resource.k8s.io/{'v1beta1' if BETA_DRA else 'v1'}"
DRA = f"/apis/{GROUP}"


def served(value):
    """Takes an object, or a part of one, as v1 has it."""
    if not BETA_DRA:
        return value
    if isinstance(value, list):
        return [served(item) for item in value]
    if not isinstance(value, dict):
        return GROUP if value == "resource.k8s.io/v1" else value
    if "exactly" in value:
        return {"name": value["name"], **value["exactly"]}
    if "attributes" in value:
        return {"name": value["name"], "basic": {"attributes": value["attributes"]}}
    return {key: served(item) for key, item in value.items()}
