"""Chooses the entries of a history that a receiver of CloudEvents gets."""

from collections.abc import Collection, Iterable, Iterator

from gpugate.api.history import Entry
from gpugate.api.names import State


def entries_for(states: Collection[str], entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yields every entry if `states` is empty, and otherwise only the pages and their all-clears.

    A page is an incident's first entry into one of the `states`. Returning to that state does not page again,
    so an operator who tests or releases the node pages nobody. The all-clear is the entry that ends the
    incident.
    """
    if not states:
        yield from entries
        return
    entered: set[str] = set()  # the states that the present incident has entered, and that may page
    for entry in entries:
        if entry.in_incident:
            if entry.state not in entered and _may_page(entry):
                entered.add(entry.state)
                if entry.state in states:
                    yield entry
            continue
        asked_for = entry.state in states and not entry.planned
        if entered.intersection(states) or (entered and asked_for):
            yield entry
        entered.clear()


def _may_page(entry: Entry) -> bool:
    """Says whether an entry may page.

    During planned maintenance, only the states `NeedsHuman` and `Maintenance` may, if the receiver names
    them.
    """
    return not entry.planned or entry.state in (State.NEEDS_HUMAN, State.MAINTENANCE)
