"""The property test of `test_properties.py`, with five of its six nodes in one NVLink domain."""

import math

from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import rule

from gpugate.api.names import Condition, State
from gpugate.api.nvlink import Domain, UnstableLink, domain_fault_code
from monitor.controller.node import actions
from tests.unit.controller import test_properties as base
from tests.unit.controller.model import GPUS, MINUTE, is_blocked
from tests.unit.controller.watched import NODES, Watched

pytestmark = base.pytestmark
RACK, MEMBERS, LIMIT = "aaaaaaaa-0000-4000-8000-000000000001", NODES[:5], 2
LINK_FAULTS = [(Condition.XID, "Xid149"), (Condition.LINK, "NvLinkDown"), (Condition.LINK, "FabricFailed")]


class WatchedRack(Watched):
    """The referee also knows the rules of a domain."""

    def __init__(self):
        super().__init__()
        self.switch_is_lost = False

    def add_node(self, name, pool=None, **fields):
        super().add_node(name, pool, **fields)
        if name in MEMBERS:
            self.edit_record(name, domain=Domain(uuid=RACK, clique=1))

    def apply(self, name, action):
        if name in MEMBERS and isinstance(action, actions.Save):
            self.check_domain(name, self.views[name].spec, action.spec)
        if name in MEMBERS and isinstance(action, actions.StartRepair):
            assert not self.switch_is_lost, "a single node is repaired for a fault of its domain"
        super().apply(name, action)

    def check_domain(self, name, before, after):
        if self.switch_is_lost and not self.views[name].maintenances:
            assert after.state is not State.DRAINING, "a single node is drained for a fault of its domain"
        # The controller can only count what it has seen.
        others = [self.look(other) for other in MEMBERS if other != name and other not in self.stale]
        others = [view for view in others if view and not view.damage]
        node = self.views[name].node
        was_out = before.incident or before.run_under_way or node.held or node.cordoned
        if after.run_under_way and not (after.incident or was_out or after.run.plan.gang):
            out = [v for v in others if is_blocked(v.node) or v.node.cordoned or v.spec.run_under_way]
            assert len(out) < LIMIT, "a test takes a third node"
        if self.begins_planned_drain(name, before, after):
            emptied = [v for v in others if v.spec.state is not State.HEALTHY and self.is_emptied(v)]
            serving = [v for v in others if not (v.spec.incident or v.node.held or v.node.cordoned)]
            serving = [v for v in serving if not (v.spec.run_under_way or v.others_work)]
            assert len(emptied) < LIMIT or not serving, "a planned drain takes a third node"

    def begins_planned_drain(self, name, before, after):
        was = before.incident
        if not (after.incident and after.incident.evicting and after.incident.only_planned and was):
            return False
        start = min((hold.start or math.inf for hold in self.views[name].maintenances), default=math.inf)
        return not (was.evicting or was.overdue or was.drains) and self.now < start - 5 * MINUTE

    def is_emptied(self, view):
        return view.spec.incident.evicting or bool(view.spec.incident.failures)


class Rack(base.Fleet):
    model_class = WatchedRack

    @rule(name=st.sampled_from(MEMBERS), fault=st.sampled_from(LINK_FAULTS))
    def kill_a_link(self, name, fault):
        self.model.fail(name, "reset", *fault)

    @rule(
        order=st.permutations(MEMBERS),
        faults=st.lists(st.sampled_from(LINK_FAULTS), min_size=len(MEMBERS), max_size=len(MEMBERS)),
        pause=st.sampled_from([0, 20, 55]),
        restart=st.booleans(),
    )
    def lose_a_switch(self, order, faults, pause, restart):
        """The rack is first brought back to health, since a repair from before the loss may go on."""
        model = self.model
        model.catch_up()
        model.pause(False)
        for name in MEMBERS:
            self.replace_machine(name)
        model.wait(70 * MINUTE)
        model.switch_is_lost = True
        for name, fault in zip(order, faults, strict=True):
            model.fail(name, "reset", *fault)
            model.wait(pause)
            if restart:
                model.restart()
        for _ in range(3):
            model.wait(5 * MINUTE)
            for name in MEMBERS:
                model.end_pods(name)
        model.switch_is_lost = False
        for name in MEMBERS:
            assert [mark.code for mark in model.spec(name).incident.shared] == [domain_fault_code(RACK)]

    def teardown(self):
        """Among so many rules, few examples would lose a switch. So each of them ends with that."""
        if hasattr(self, "model"):
            # Days pass from here on, and the agent's timeout has each node decided again that often.
            self.values |= {"controller": {"agentTimeout": "90m"}}
            self.change_mode("repair")
            self.lose_a_switch(MEMBERS, (LINK_FAULTS * 2)[: len(MEMBERS)], pause=20, restart=False)
        super().teardown()

    @rule()
    def resume_the_domain(self):
        self.model.resume(domain_fault_code(RACK))

    @rule(some=st.sets(st.sampled_from(MEMBERS), min_size=3), drain=st.booleans())
    def ask_for_many_nodes_at_once(self, some, drain):
        for name in sorted(some):
            if drain:
                self.model.hold(name, drain=True)
            else:
                self.model.request(name, "verify")
        self.model.settle()

    @rule(name=st.sampled_from(NODES))
    def wear_out_a_link(self, name):
        self.model.edit_record(name, unstable_link=UnstableLink(gpu=GPUS[0], link=7, at=self.model.now))


TestRack = (Rack if base.LONG else seed(6)(Rack)).TestCase
TestRack.settings = settings(base.TestFleet.settings, max_examples=base.LONG or 6)
