"""The repair methods, which are the ways to carry out a repair step such as a reset or a reboot.

Each method has a module here, and an entry in `METHODS`.
"""

from gpugate.api.incident import Attempt
from gpugate.config.repair import RepairStep
from monitor.controller.node.methods.base import Method
from monitor.controller.node.methods.mark import NodeMark
from monitor.controller.node.methods.node_deletion import NodeDeletion
from monitor.controller.node.methods.node_job import NodeJob
from monitor.controller.node.methods.site_job import SiteJob
from monitor.controller.node.methods.template import RemediationTemplate

NODE_JOB = NodeJob()
METHODS: tuple[Method, ...] = (NODE_JOB, RemediationTemplate(), NodeMark(), NodeDeletion(), SiteJob())
BY_NAME = {method.name: method for method in METHODS}


def method_for(step: RepairStep) -> Method | None:
    """Returns the method that the settings of a step choose, or None if the step is not set up."""
    return next((method for method in METHODS if method.is_set_up(step)), None)


def method_of(attempt: Attempt, step: RepairStep) -> Method:
    """Returns an attempt's method. An older gpugate stored no method, and then the settings decide."""
    return BY_NAME.get(attempt.method) or method_for(step) or NODE_JOB
