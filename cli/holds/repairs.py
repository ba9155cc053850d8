"""Tells an operator what a hold, or its end, means for the repairs of its nodes."""

from collections.abc import Collection
from contextlib import suppress

from cli.requests.live_node import NodeReader
from gpugate.api.names import HELD_LABEL, State
from gpugate.kube.client import NODES, Api
from gpugate.util.errors import GpugateError
from monitor.controller.node import attempts, repairs
from monitor.controller.node.context import Context
from monitor.controller.node.fleet import Fleet

_MAY_HAVE_A_FAULT = {"labelSelector": f"{HELD_LABEL},{HELD_LABEL}!={State.MAINTENANCE}"}


def about_repairs(api: Api, namespace: str, nodes: Collection[str]) -> list[str]:
    """Returns a sentence for each node whose repair a hold affects. Unreadable nodes are left out."""
    held: list[str] = []
    with suppress(GpugateError):
        held = [node["metadata"]["name"] for node in api.items(NODES, _MAY_HAVE_A_FAULT)]
    names = sorted(set(held).intersection(nodes))
    if not names:
        return []
    reader, now = NodeReader(api, namespace), api.now()
    sentences = []
    for name in names:
        with suppress(GpugateError):
            live = reader.read(name)
            sentences.append(about_repair(Context.of(live.view, Fleet(live.settings), live.settings, now)))
    return list(filter(None, sentences))


def about_repair(ctx: Context) -> str:
    """Says what a manual hold means for the node's repair. Returns an empty string if it has no effect."""
    name = ctx.node.name
    if attempts.has_deleted_node(ctx):
        return f"gpugate has already deleted the Node {name}. Its machine goes away, with or without a hold."
    if repair := repairs.repair_after_hold(ctx):
        deletes = ", which deletes the Node" if repairs.step_settings(ctx, repair).delete_node else ""
        return f"Once {name} has no manual hold, gpugate goes on with its {repair.noun}{deletes}."
    return ""
