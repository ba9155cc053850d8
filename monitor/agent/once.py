"""One look at the machine, with no cluster. It uses an agent's saved state, and changes nothing."""

import threading

from gpugate.core.findings import Finding, Verdict
from gpugate.core.report import Report
from gpugate.core.settings.root import Settings
from monitor.agent.conditions import NOTHING_TO_WATCH
from monitor.agent.host import Host
from monitor.agent.monitor import Monitor
from monitor.agent.readings import KERNEL_LOG, LogReading
from monitor.agent.runner import Runner, now
from monitor.agent.sources.base import Source
from monitor.agent.state import load_state

_MOST_REMARKS = 100


def look_once(settings: Settings, host: Host) -> tuple[list[Finding], Report]:
    monitor = Monitor(settings, host.boot(), load_state(host.state_file), debounce=False)
    remarks: dict[str, Finding] = {}

    def keep(remark: Finding) -> None:
        if len(remarks) < _MOST_REMARKS:
            remarks.setdefault(remark.key + remark.message, remark)

    def read(source: Source) -> None:
        runner.step(source)
        while source.name == KERNEL_LOG and monitor.readings.get(KERNEL_LOG, LogReading()).replaying:
            runner.step(source)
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
