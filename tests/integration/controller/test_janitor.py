"""The janitor, with the controller's own rights."""

import time

from gpugate.api import names
from gpugate.config.root import Settings
from gpugate.kube.client import MAINTENANCES, REQUESTS, Api
from gpugate.kube.events import timestamp
from gpugate.kube.workqueue import WorkQueue
from monitor.controller.cache.cluster import ClusterCache
from monitor.controller.janitor.chores import KEEP_FOR
from monitor.controller.janitor.service import Janitor
from monitor.controller.reconciler import ControllerContext
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for

MADE_BY_GPUGATE = {names.MANAGED_BY_LABEL: names.MANAGED_BY}


def names_in(api, collection):
    return {obj["metadata"]["name"] for obj in api.items(collection)}


def test_an_unknown_node_gets_an_answer_and_is_held_once_it_registers(cluster, rig):
    rig.start("a")
    rig.create(MAINTENANCES, "fans", {"nodes": ["a", "late"], "reason": "fans"})
    rig.create(REQUESTS, "typo", {"node": "aa", "action": "verify"})

    answer = rig.answer("typo")

    assert (answer["phase"], answer["message"]) == ("Refused", "gpugate knows no GPU node of this name: aa")
    wait_for("the unknown node's phase", lambda: rig.progress("fans") == {"a": "Held", "late": "Ignored"})
    cluster.add_node("late")
    wait_for("the new node's hold", lambda: rig.progress("fans")["late"] == "Held")
    rig.reaches("late", "Maintenance")


def test_what_is_finished_goes_after_a_day_unless_it_is_still_needed_or_is_not_gpugates(cluster, rig):
    rig.start("a", "b")
    rig.fail("b", "none")
    incident = rig.reaches("b", "NeedsHuman").incident.id
    ended = {"nodes": ["a"], "reason": "fans", "end": timestamp(time.time() - 60)}
    rig.create(MAINTENANCES, "ended", ended, labels=MADE_BY_GPUGATE)
    rig.create(MAINTENANCES, "from-git", ended)
    rig.create(MAINTENANCES, "in-effect", {"nodes": ["b"], "reason": "fans"}, labels=MADE_BY_GPUGATE)
    rig.create(REQUESTS, "current", {"node": "b", "action": "acknowledge", "incident": incident})
    rig.create(REQUESTS, "earlier", {"node": "b", "action": "acknowledge", "incident": "1"})
    for request in ("current", "earlier"):
        rig.answer(request)
    wait_for("both to be done", lambda: rig.progress("ended") == rig.progress("from-git") == {"a": "Done"})
    rig.controller.process.stop()
    api = Api.connect(cluster.account_kubeconfig("controller"))
    cache = ClusterCache(api, Settings(), NAMESPACE)
    cache.start()
    try:
        assert cache.pods_synced.wait(30)
        janitor, now = (
            Janitor(ControllerContext(api, Settings(), NAMESPACE, cache, WorkQueue(), lambda: True)),
            api.now(),
        )
        assert janitor.due_chores(now) == []
        janitor.process(janitor.due_chores(now + KEEP_FOR + 1))
    finally:
        cache.stop()

    assert (names_in(api, MAINTENANCES), names_in(api, REQUESTS)) == ({"from-git", "in-effect"}, {"current"})
