"""Tests regularly that the runner can start a confined child. The readiness probe reads the latest answer."""

import logging
import os
import time
from contextlib import closing
from pathlib import Path

from gpugate.api import names
from gpugate.checking.request import CheckRequest
from monitor.runner.driver import DriverLinks
from monitor.runner.messages import CheckTask
from monitor.runner.process import CheckProcess

log = logging.getLogger(__name__)

_SECONDS_AFTER_SUCCESS, _SECONDS_AFTER_FAILURE = 600.0, 10.0
_MEMORY = 256 << 20  # the child's limit, in bytes


class ConfinementProbe:
    def __init__(self, host_root: Path, links: DriverLinks) -> None:
        self._host_root, self._links = host_root, links
        self._logged: set[str] = set()
        # Empty while a confined child can start.
        self.problem = "the runner has not started a confined child yet"

    def run_forever(self) -> None:
        """Repeats the test for as long as the runner lives."""
        while True:
            self.refresh()
            time.sleep(_SECONDS_AFTER_FAILURE if self.problem else _SECONDS_AFTER_SUCCESS)

    def refresh(self) -> None:
        """Tests once. A failure, or a protection that this node lacks, is logged when it first appears."""
        warnings: list[str] = []
        try:
            failure = self._try_confinement(warnings)
        except OSError as error:
            failure = str(error)
        if failure:
            warnings.append(f"the runner cannot start a confined child: {failure}")
        self.problem = warnings[-1] if failure else ""
        for warning in warnings:
            if warning not in self._logged:
                log.warning(warning)
        self._logged = set(warnings)

    def _try_confinement(self, warnings: list[str]) -> str:
        """Takes a child through all of its confinement, with no GPU. Returns what failed, if anything."""
        task = CheckTask(
            request=CheckRequest(),
            gpus=(),
            slices=(),
            variables={},
            host_root=self._host_root,
            driver_folders=self._links.refresh().folders,
            device_folders=(),
            files=(),
            network=f"/proc/{os.getpid()}/ns/net",
            memory=_MEMORY,
            dry_run=True,
        )
        with closing(CheckProcess(names.NVML, self._links.folder, {})) as process:
            outcome = process.run(task, warnings.append, lambda: None).outcome
        if process.cgroup_problem:
            warnings.append(
                f"the memory of checks is polled, and has no hard limit: {process.cgroup_problem}"
            )
        return "; ".join(finding.message for finding in outcome.findings) if outcome else ""
