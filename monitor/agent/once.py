"""One look at the machine, with no cluster. It uses an agent's saved state, and changes nothing."""

import threading

from gpugate.core.findings import Finding, Verdict
from gpugate.core.report import Report
from gpugate.core.settings.root import Settings
from monitor.agent.conditions import NOTHING_TO_WATCH
from monitor.agent.host import Host
from monitor.agent.monitor import Monitor
from monitor.agent.readings import KERNEL_LOG
from monitor.agent.runner import Runner, now
from monitor.agent.sources.base import Source
from monitor.agent.state import load_state

_MOST_REMARKS = 100
_MOST_BATCHES = 1000  # of the log, which a flood would keep from ever ending


def look_once(settings: Settings, host: Host) -> tuple[list[Finding], Report]:
    monitor = Monitor(settings, host.boot(), load_state(host.state_file), debounce=False)
    remarks: dict[str, Finding] = {}

    def keep(remark: Finding) -> None:
        if len(remarks) < _MOST_REMARKS:
            remarks.setdefault(remark.key, remark)

    def read(source: Source) -> None:
        for _ in range(_MOST_BATCHES):
            runner.step(source)
            if source.name != KERNEL_LOG or getattr(monitor.readings.get(KERNEL_LOG), "caught_up", True):
                break
        source.close()

    monitor.on_remark = keep
    runner = Runner(settings, host, monitor, log_since=0)
    for source in runner.sources:  # in turn, so that the log's addresses meet a known inventory
        thread = threading.Thread(target=read, args=[source], daemon=True)
        thread.start()
        thread.join(source.deadline + 1)
        runner.check_deadlines()
    report = monitor.state(now()).report
    unseen = {(each.message, each.part): _softened(each) for each in monitor.unseen()}
    return [*report.findings, *unseen.values(), *remarks.values()], report


def _softened(finding: Finding) -> Finding:
    """Hardware that a machine does not have leaves no doubt about it."""
    harmless = finding.code == NOTHING_TO_WATCH
    return finding.model_copy(update={"verdict": Verdict.HEALTHY}) if harmless else finding
