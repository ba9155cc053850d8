"""Cleans the files of `gpugate report`. It keeps only the parts that are known to say nothing of tenants."""

import re
from collections.abc import Callable, Iterator

from gpugate.hardware.privacy import REMOVED, driver_lines, without_processes
from monitor.repair.evidence import BUG_REPORT, KERNEL_LOG, QUERY

# nvidia-bug-report.sh begins each section with this line, and then names a file or a command.
_SECTION_START = "_" * 44
_HARDWARE_FILES = (
    r"/proc/(?:cpuinfo|interrupts|meminfo|buddyinfo|modules|version|iomem|mtrr)",
    r"/proc/driver/nvidia/(?:version|params|registry|gpus/[\w:.]+/(?:information|power))",
    r"/sys/(?:bus/pci/devices|devices/system/node)/[\w:./]+",
    r"/etc/[\w-]+-release",
    r"/var/log/(?:fabricmanager|nvidia-imex[\w-]*)\.log",
)
_HARDWARE_COMMANDS = "lspci|dmidecode|modinfo|numactl|mst|mlxlink|mstdump|resourcedump"
_ABOUT_HARDWARE = re.compile(
    r"(?:Start|End) of NVIDIA bug report log file\."
    rf"|\*\*\* (?:{'|'.join(_HARDWARE_FILES)})$"
    rf"|(?:timeout \d+ )?/[\w/]*bin/(?:{_HARDWARE_COMMANDS})(?: |$)"
    r"|/sys/module/nvidia\w*/parameters/"
)
_KERNEL_MESSAGES = ("dmesg:", "Scanning kernel log files for NVIDIA kernel messages:")
_PROCESS_LISTS = ("Processes", "Accounted Processes")
# What follows a list of processes in `nvidia-smi -q`: another heading, or the next GPU.
_AFTER_PROCESSES = re.compile(r" {4}[A-Z][\w ]*(?::.*)?|GPU [0-9A-Fa-f:.]+")


def for_vendor(name: str, text: str) -> str | None:
    """Returns the part of a file that may leave the site, or None for a file that gpugate did not capture."""
    readers: dict[str, Callable[[str], Iterator[str]]] = {
        KERNEL_LOG: driver_lines,  # an earlier release captured more than the drivers' lines
        QUERY: _query_lines,
        BUG_REPORT: _bug_report_lines,
    }
    if (read := readers.get(name)) is None:
        return None
    return "".join(f"{line}\n" for line in read(text))


def _query_lines(text: str) -> Iterator[str]:
    """Yields the output of `nvidia-smi -q` without its lists of processes."""
    in_list = False
    for line in text.split("\n"):
        if in_list and not _AFTER_PROCESSES.fullmatch(line):
            continue
        in_list = line.strip() in _PROCESS_LISTS
        yield f"{line} : {REMOVED}" if in_list else line


def _bug_report_lines(text: str) -> Iterator[str]:
    """Yields the sections about hardware, and a placeholder for each other section.

    Even the title of another section is removed, because a title can name a user's folder.
    """
    for section in f"\n{text}".split(f"\n{_SECTION_START}\n"):
        title, _, body = section.strip().partition("\n")
        if not title:
            continue
        yield from (_SECTION_START, "")
        if title in _KERNEL_MESSAGES:
            yield title
            yield from driver_lines(body)
        elif _ABOUT_HARDWARE.match(title):
            yield without_processes(section.strip())
        else:
            yield REMOVED
