"""Lists the sources that tell a pod of disruptions outside its own devices."""

from collections.abc import Callable

from monitor.controller.notices.gang import GangNews
from monitor.controller.notices.nvlink import NvLinkNews
from monitor.controller.notices.source import Source, WakeNode
from monitor.controller.reconciler import ControllerContext

SOURCES: tuple[Callable[[ControllerContext, WakeNode], Source], ...] = (GangNews, NvLinkNews)
