"""Keeps the output of `gpugate status --watch` up to date."""

import time
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live

from cli.status.render import render
from cli.status.summary import Status

_POLL_INTERVAL = 1.0  # seconds
# The lines that are kept free for the headline, the unlisted nodes, the waits, the headers and the legend.
_FRAME_LINES = 22


def poll(read_status: Callable[[], Status]) -> Iterator[Status]:
    """Yields a fresh status for ever. On a large fleet it waits longer, so that most of a core stays idle."""
    while True:
        started = time.monotonic()
        yield read_status()
        time.sleep(max(_POLL_INTERVAL, 4 * (time.monotonic() - started)))


def changes(statuses: Iterator[Status]) -> Iterator[Status]:
    """Yields each status that differs from the one before it."""
    last = None
    for status in statuses:
        if status != last:
            yield status
            last = status


def redraw(console: Console, statuses: Iterator[Status], by: str = "model") -> None:
    """Draws each status over the last one, with as many nodes as the terminal has room for."""
    with Live(Group(), console=console, auto_refresh=False, screen=True) as live:
        for status in statuses:
            totals_rows = {
                "model": len(status.models),
                "pool": len(status.pools),
                "domain": 2 * len(status.domains),
            }
            rows = max(3, console.height - _FRAME_LINES - totals_rows[by])
            unicode = not console.options.ascii_only
            frame = render(status, now=time.time(), width=console.width, rows=rows, unicode=unicode, by=by)
            live.update(frame, refresh=True)
