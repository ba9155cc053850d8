"""The repair method that asks the platform for the repair, by a *mark* on the Node.

The mark is a label, an annotation or a condition. The platform is whatever manages the machine, such as a
cloud. gpugate also stores the *request* in an annotation of its own, so that it knows what it has asked for.
"""

from collections.abc import Iterable, Sequence

from gpugate.api import names, repair_request
from gpugate.api.causes import Cause
from gpugate.api.findings import Remedy
from gpugate.api.incident import Attempt
from gpugate.api.record import Json
from gpugate.api.repair_request import RepairRequest
from gpugate.config.loading import merged
from gpugate.config.repair import Mark, RepairStep
from gpugate.kube.access import Right
from gpugate.kube.client import NODES
from gpugate.kube.events import timestamp
from gpugate.util.text import printable
from monitor.controller.cache.read_platform import mark_value
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.actions import StartRepair
from monitor.controller.node.facts import Facts
from monitor.controller.node.methods.base import Method, Progress, Stage, Target


class NodeMark(Method):
    name = "mark"

    def is_set_up(self, step: RepairStep) -> bool:
        return step.mark is not None

    def rights(self, step: RepairStep, namespace: str) -> Iterable[Right]:
        return ()  # RBAC cannot limit a patch to one label, so the chart's admission policy does that

    def launch(self, target: Target, start: StartRepair, step: RepairStep) -> None:
        """Sets the mark. If someone else has already set the mark, gpugate only waits for that repair."""
        mark, live = step.mark, target.api.get(f"{NODES}/{target.view.node.name}")
        assert mark
        present = mark_value(live, mark.kind, mark.key)
        adopted = present not in ("", mark.resting_value)
        request = RepairRequest(
            step=start.step,
            kind=mark.kind,
            key=mark.key,
            value=present if adopted else _value_for(mark, start.causes),
            adopted=adopted,
            signs=tuple(sorted(_signs_of_work(target.view.node))),
            status=mark_value(live, "label", mark.status_label),
        )
        description = printable("; ".join(cause.for_tenants for cause in start.causes), 400)
        patch = _annotations(None if adopted else mark, request, description)
        if not adopted:
            patch = merged(patch, _placement(mark, request.value, description, target.api.now()))
        target.patch_node(patch)

    def progress(self, facts: Facts, attempt: Attempt, name: str) -> Progress:
        """Reads from the Node how far the platform has come with the request."""
        node, platform = facts.node, facts.node.platform
        request = platform.request
        if request is None or request.step != name:
            lost = Progress(Stage.REQUESTED, "the platform to take up the request")
            return lost if attempt.launched else Progress(Stage.NOT_LAUNCHED)
        asked = f"the {request.kind} {request.key}={printable(request.value, 63)}"
        mark = facts.settings.mark_with_key(request.kind, request.key)
        # A status from an earlier request stays until the platform writes the next one.
        has_news = platform.status != request.status
        if mark and platform.status in mark.failure_statuses and (has_news or not platform.has_mark):
            return Progress(Stage.REFUSED, f"the platform has answered {asked} with {platform.status}")
        if attempt.repair is Remedy.RESET and not platform.has_mark:
            return Progress(Stage.DONE)
        own = _platforms_marks(node, request, has_status=has_news and platform.has_mark)
        has_begun = own or platform.deleting or (has_news and platform.has_mark)
        if not (has_begun or self._has_restarted(facts, attempt)):
            if platform.has_mark:
                return Progress(Stage.REQUESTED, f"the platform to take up {asked}")
            removed = f"someone has removed {asked}, and gpugate does not set it again"
            return Progress(Stage.REQUESTED, f"any sign of the {attempt.repair.noun} ({removed})")
        status = f", and reports {platform.status}" if has_news and platform.status else ""
        return Progress(
            Stage.UNDER_WAY,
            f"the platform has taken up {asked}{status}",
            platform_marks=frozenset(own),
            platform_has_yet_to_finish=platform.has_mark and bool(own),
        )

    def _has_restarted(self, facts: Facts, attempt: Attempt) -> bool:
        """Says whether the platform has taken the machine down or restarted it. Others can do so too."""
        node = facts.node
        was_taken_up = attempt.launched and attempt.awaiting_take_up_since is None
        # The machine has rebooted if either boot id is new. The kubelet is back before the agent.
        if not {node.boot_id, facts.boot_id} <= {"", attempt.boot_id}:
            return was_taken_up or not node.platform.has_mark or self.is_done_by_any_boot(attempt)
        return was_taken_up and node.platform.silent

    def is_done_by_any_boot(self, attempt: Attempt) -> bool:
        return attempt.repair is not Remedy.REPLACE

    def why_not_withdrawable(self, facts: Facts) -> str:
        """Says which mark a person must remove.

        The chart lets the controller change only the marks that the Helm values name.
        """
        request = facts.node.platform.request
        if request is None or request.adopted or not facts.node.platform.has_mark:
            return ""
        if facts.settings.mark_with_key(request.kind, request.key):
            return ""
        mark = printable(f"{request.kind} {request.key}", 200)
        return f"remove the {mark} by hand, as the values no longer name it and the platform may act on it"

    def open_request(self, node: Node) -> str:
        return node.platform.request.step if node.platform.request else ""

    def withdraw(self, target: Target) -> None:
        """Removes what is left of a request from the Node.

        A node can write its own annotations, and so could forge the request. So only a mark that the settings
        name is ever changed.
        """
        platform = target.view.node.platform
        request = platform.request
        assert request
        mark = None if request.adopted else target.settings.mark_with_key(request.kind, request.key)
        patch = _annotations(mark, None, None)
        if mark and platform.has_mark:
            patch = merged(patch, _removal(mark))
        target.patch_node(patch)


def _value_for(mark: Mark, causes: Sequence[Cause]) -> str:
    """Returns the mark's value for the worst fault that has its own value, or else the default value.

    An entry for a fault's code takes precedence over an entry for its condition.
    """
    keys = (key for cause in causes for key in (cause.signature, cause.code, cause.condition))
    return next((mark.by_fault[key] for key in keys if key in mark.by_fault), mark.value)


def _signs_of_work(node: Node) -> set[str]:
    """Returns the taints, announcements and cordon that may show someone else's work on the node."""
    signs = {taint["key"] for taint in node.taints}
    signs |= {mark.source for mark in node.announcements if mark.when == "underWay"}
    signs = {sign for sign in signs if sign != names.CORDON_TAINT and not sign.startswith(f"{names.GROUP}/")}
    if node.cordoned and names.CORDON not in node.owned:
        signs.add(names.CORDON)
    return signs


def _platforms_marks(node: Node, request: RepairRequest, *, has_status: bool) -> set[str]:
    """Returns the taints and the cordon that the platform has set since the request.

    A taint is the platform's if its key has the same domain as the mark's key. Kubernetes does not record who
    set a cordon, so a cordon counts only together with such a taint or with the platform's status.
    """
    signs = _signs_of_work(node) - set(request.signs)
    domain, slash, _ = request.key.partition("/")
    taints = {sign for sign in signs if slash and sign.startswith(f"{domain}/")}
    return taints | (signs & {names.CORDON}) if taints or has_status else set()


def _annotations(mark: Mark | None, request: RepairRequest | None, description: str | None) -> Json:
    """Returns the patch for the annotations that hold the request and the description. None removes one."""
    annotations = {repair_request.ANNOTATION: request.model_dump_json() if request else None}
    if mark and mark.description_annotation:
        annotations[mark.description_annotation] = description
    return {"metadata": {"annotations": annotations}}


def _placement(mark: Mark, value: str, description: str, now: float) -> Json:
    if mark.kind != "condition":
        return {"metadata": {f"{mark.kind}s": {mark.key: value}}}
    raised = {"status": "True", "reason": value, "message": description, "lastTransitionTime": timestamp(now)}
    return {"status": {"conditions": [{"type": mark.key, **raised}]}}


def _removal(mark: Mark) -> Json:
    if mark.kind != "condition":
        return {"metadata": {f"{mark.kind}s": {mark.key: mark.resting_value or None}}}
    return {"status": {"conditions": [{"type": mark.key, "$patch": "delete"}]}}
