"""The agent's own sources and watches on a simulated machine, under a clock that the test advances."""

import time

from gpugate.api.report import Acknowledgement
from gpugate.config.root import Settings
from monitor.agent.host import Host
from monitor.agent.loops import SourceLoops
from monitor.agent.monitor import Monitor
from monitor.agent.state import State
from sandbox.cluster import merged
from sandbox.hardware.faults import fault

# The NVML source times these two intervals by the real clock, so the tests make them due at every poll.
BASE_VALUES = {"dcgm": {"addresses": []}, "agent": {"nvml": {"detailInterval": 1e-6, "retry": 1e-6}}}


class Rig:
    """An agent without its threads and writers. Each `poll` reads every source once."""

    def __init__(self, machine, values):
        self.machine, self.now, self.warnings = machine, time.time(), []
        self.settings = Settings.model_validate(merged(BASE_VALUES, values))
        self.start(None)

    def start(self, state):
        host = Host(self.machine.root)
        self.monitor = Monitor(self.settings, host.boot(), state)
        self.monitor.on_warning = self.warnings.append
        since = time.time() - self.settings.agent.kernel_log.lookback
        self.loops = SourceLoops(self.settings, host, self.monitor, log_since=since)

    def stop(self):
        for source in self.loops.sources:
            source.close()

    def restart(self):
        saved = self.monitor.state(self.now).model_dump_json()
        self.stop()
        self.start(State.model_validate_json(saved))

    def reboot(self, uptime=3600):
        self.machine.reboot(uptime=uptime - (self.now - time.time()))
        self.restart()

    def reboot_keeping_nvml(self):
        """Reboots, but hands the NVML child to the new agent. Starting a child is most of a reboot's cost."""
        nvml = self.loops.nvml
        self.loops.sources.remove(nvml)
        self.reboot()
        self.loops.sources[self.loops.sources.index(self.loops.nvml)] = nvml
        self.loops.nvml = nvml

    def reset_gpus(self):
        """Resets the GPUs in the steps that the controller takes."""
        self.loops.nvml.release("a reset")
        self.poll()
        self.machine.reset_gpus()
        self.acknowledge()
        self.loops.nvml.release("")

    def acknowledge(self, accepted=False):
        self.monitor.acknowledge(
            Acknowledgement(key=fault.key, through=fault.last_seen, accepted=accepted)
            for fault in self.faults()
        )

    def poll(self, after=1):
        self.now += after
        for source in self.loops.sources:
            self.monitor.observe(source.name, source.read(), self.now)
        return self

    def wait(self, seconds):
        """Polls now, and again when that much time has passed."""
        return self.poll().poll(seconds)

    def inject(self, name, index=2):
        fault(name).inject(self.machine, index)
        return self

    def clear(self, name, index=2):
        fault(name).clear(self.machine, index)
        return self

    def faults(self):
        return self.report().findings

    def codes(self):
        return sorted(fault.code for fault in self.faults())

    def report(self):
        return self.monitor.state(self.now).report

    def status(self, condition):
        reading = self.monitor.conditions().get(condition)
        return reading and reading.status

    def reason(self, condition):
        return self.monitor.conditions()[condition].reason
