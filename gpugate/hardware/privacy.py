"""Removes the names of tenants' programs from findings, and from logs that are saved for others to read."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpugate.hardware.codes import FAULT_CODES
from gpugate.hardware.kernel_log import policy
from gpugate.hardware.kernel_log.formats import KERNEL, Record
from gpugate.hardware.kernel_log.reader import LogReader

REMOVED = "[removed]"
_MAX_BATCHES = 500

_MODULES = "|".join(name.replace("_", "[-_]") for name in (*policy.GPU_MODULES, *policy.OTHER_GPU_MODULES))
# A message is a driver's only if it begins with one of these prefixes, or with `policy.KNOWN_PREFIX`. Other
# kernel messages may begin with a program's name or quote its files.
_DRIVER_PREFIX = re.compile(
    rf"(?:NVRM|nvidia-nv(?:link|switch)|{_MODULES})[: ]|infiniband \w+: "
    r"|EDAC \w+: |(?:mce: |\{\d+\})?\[Hardware Error\]: "
)
# What syslog and the journal put before a message of the kernel, and then the time since the boot.
_SYSLOG_TIME = r"[A-Z][a-z]{2} [ \d]\d [\d:]{8}|\d{4}-\d\d-\d\dT[\d:.+-]+"
_LINE_START = re.compile(rf"(?:(?:{_SYSLOG_TIME}) [\w.-]+ kernel: )?(?:\[ *\d+\.\d+\] )?")
_ANY_NAME = "(?s:.{0,64})"  # a process may put any character into its name, also a line break
# Each pattern matches what leads up to a process's name in a kernel message, and then the name.
_NAME_PATTERNS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        # An Xid's line. A name may have ", " in it, so this takes all that fits into a name's 15 characters.
        r"(\bname=)(?:(?s:.{0,15})(?=, |\Z)|.*?(?=, |$))",
        r"(API mismatch: the client ')(?:(?s:.{0,15})(?=' \(pid)|.*(?='))",
        # An oops, and amdgpu's page faults.
        r"(\bComm: ).*?(?= (?:Kdump:|Tainted:|Not tainted)|$)",
        r"(?i)(\b(?:process|thread) ).{1,16}?(?= pid\b)",
        # A soft lock-up, a blocked task, and a process that an error of the host's memory has ended.
        rf"(?i)(stuck for \d+s! \[){_ANY_NAME}(?=:\d+\])",
        rf"(?i)(INFO: task ){_ANY_NAME}(?=:\d+ blocked )",
        rf"(?i)((?:Sending SIGBUS to|Killing) ){_ANY_NAME}(?=:\d+ (?:due to|because of) )",
        # i915's hangs.
        rf"(?i)(GPU HANG: ecode \S+ in ){_ANY_NAME}(?= \[\d+\])",
        rf"(\[drm\] ){_ANY_NAME}(?=\[\d+\] context reset)",
    )
]
_PROCESS_RULES = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"(?i)(\b(?:pid|process id)[ =:']{1,40})\d+", r"\g<1>0"),
        (rf"({re.escape(REMOVED)}(?::| ?\[))\d+", r"\g<1>0"),
        # nvidia-smi's list and its table. The atomic groups keep the time linear in a line's length.
        (r"(^(?>.*?Process ID +:).*\n(?>.*?Type +:).*\n +Name +: ).*", rf"\1{REMOVED}"),
        (r"(^\|(?: +(?:\d+|N/A)){3} +)\d+( +(?:C|G|C\+G|M|M\+C) +).*", rf"\g<1>0\2{REMOVED}"),
        # NCCL begins each line with the host, the process and the thread.
        (r"^([\w.-]+):\d+:\d+(?= \[| NCCL )", r"\1:0:0"),
    )
]


def is_driver_message(text: str) -> bool:
    """Says whether a kernel message comes from the driver of a GPU, an adapter, PCIe or the host's memory."""
    if policy.ABOUT_A_PROGRAM.match(text) or " invoked oom-killer" in text:
        return False  # a program may have a driver's name
    return bool(policy.KNOWN_PREFIX.match(text) or _DRIVER_PREFIX.match(text))


def without_process_names(text: str) -> str:
    """Removes the process names from a kernel message. Pids stay: the agent finds an Xid's pod by its pid."""
    for pattern in _NAME_PATTERNS:
        text = pattern.sub(rf"\1{REMOVED}", text)
    return text


def without_processes(text: str) -> str:
    """Removes the process names from what a driver or one of NVIDIA's tools wrote, and makes each pid 0."""
    text = without_process_names(text)
    for pattern, replacement in _PROCESS_RULES:
        text = pattern.sub(replacement, text)
    return text


def stored_evidence(code: str, evidence: str) -> str:
    """Returns what may be shown of a fault's evidence, which an earlier release may have stored.

    Earlier releases stored process names, and any line that a site's own rule had matched.
    """
    return without_processes(evidence) if code in FAULT_CODES or is_driver_message(evidence) else ""


def driver_lines(log: str) -> Iterator[str]:
    """Yields the drivers' own lines of a log that was saved as text, without process names and pids."""
    is_kept = False
    for line in log.split("\n"):
        if line.startswith(" "):  # it continues the message above
            is_kept = is_kept and is_driver_message(line.lstrip())
        else:
            message = _LINE_START.sub("", line, count=1)
            is_kept = message != line and is_driver_message(message)
        if is_kept:
            yield without_processes(line)


def driver_records(kernel_log: Path) -> Iterator[Record]:
    """Reads the drivers' own records from the kernel log, without process names and pids. Raises OSError."""
    reader = LogReader(kernel_log)
    try:
        for _ in range(_MAX_BATCHES):
            for record in reader.read():
                if record.facility == KERNEL and is_driver_message(record.text):
                    yield replace(record, text=without_processes(record.text))
            if reader.caught_up:
                return
    finally:
        reader.close()
