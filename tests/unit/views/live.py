"""`why` and `status` for a fleet on the virtual clock, and an operator who follows their advice."""

import shlex
from dataclasses import replace

from cli.status.render import render as render_status
from cli.status.summary import summarise
from cli.views.fleet import FleetNode
from cli.why.node import explain_node
from cli.why.node_facts import NodeFacts
from cli.why.render import render
from gpugate.api.report import Report, ReportedGpu
from gpugate.fleet.capacity import Capacity, Count
from gpugate.fleet.supply import Standing, Supply
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.pauses import FleetState
from tests.unit.controller.model import GPUS
from tests.unit.views.fleets import text_of

BUDGET = "web"  # it covers the model's protected pods


def _view(model, name):
    model.settle()
    view = model.look(name)
    supply = Supply(Standing.HELD if view.node.held else Standing.HEALTHY, ready=True)
    return replace(view, node=replace(view.node, supply=supply))


def why(model, name="n0", *, gpu="", **facts):
    view = _view(model, name)
    report = Report(heartbeat=model.now, gpus=[ReportedGpu(uuid=uuid) for uuid in GPUS])
    known = {
        "report": report,
        "settings": model.settings,
        "fleet": FleetState(pause=view.pause, replacements=model.replacements, resumed=view.resumed),
        "pods": view.pods,
        "namespace_policies": view.namespace_policies,
        "budgets": dict.fromkeys(model.protected, (BUDGET,)),
    }
    return explain_node(NodeFacts(view.node, view.record, view.spec, **known | facts), (), model.now, gpu=gpu)


def said(model, name="n0", **facts):
    return text_of(render(why(model, name, **facts), model.now), width=1000)


def status(model, name="n0"):
    view = _view(model, name)
    member = FleetNode(view.node, Capacity("H100", Count(total=4), 4), view.record, view.spec, None, ())
    found = summarise([member], model.settings, (), model.now)
    return text_of(render_status(found, now=model.now, width=1000), width=1000)


def follow(model, step, name="n0"):
    """Does what one step of the advice says. A command that the operator does not know fails the test."""
    pods = {pod.name: pod for pod in model.views[name].pods}
    match shlex.split(step.command):
        case [] if step.text.startswith("Repair it by hand"):
            assert not any(pod.uses_gpus for pod in pods.values()), "the repair would end a running job"
            model.recover(name)
        case [] | ["gpugate", "report" | "status" | "history", *_] | ["kubectl", "get", *_]:
            pass
        case ["gpugate", "resume"]:
            model.pause(False)
        case ["gpugate", "resume", "--fault", code]:
            model.resume(code)
        case ["gpugate", "release", _, *options]:
            request = model.release(name, force="--force" in options, accept=False)
            assert model.status(request, name).phase == "Done"
        case ["gpugate", "verify", _, "--wait"]:
            request = model.request(name, "verify")
            pass_checks(model, name)
            assert model.status(request, name).verdict == "healthy"
        case ["gpugate", "hold", _, "--drain", *_]:
            model.hold(name, drain=True)
        case ["kubectl", "cordon" | "uncordon" as verb, _]:
            model.edit_node(name, cordoned=verb == "cordon")
        case ["kubectl", "drain", *_]:
            model.edit(name, pods=())
        case ["kubectl", "describe", "poddisruptionbudget", *_, budget] if budget == BUDGET:
            model.protected.clear()
            model.wait(60)
        case ["kubectl", "annotate", "pod", "--namespace", _, pod, "gpugate.io/drain=evict", "--overwrite"]:
            model.edit_pod(pods[pod], drain_policy=DrainPolicy("evict"))
        case ["kubectl", "delete", "pod", "--namespace", _, pod, *_]:
            model.edit_pod(pods[pod])
        case unknown:
            raise AssertionError(f"no effect is known for {unknown}")
    model.settle()
    if step.command.startswith(("gpugate hold", "kubectl describe", "kubectl annotate")):
        model.end_pods(name)
        model.settle()


def pass_checks(model, name="n0"):
    model.settle()
    while model.unfinished_checks(name):
        model.answer(name)
        model.settle()
