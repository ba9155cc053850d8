"""The annotation that records a repair which gpugate has requested from a platform, by a mark on the Node.

It is written in the same patch as the mark. So gpugate knows that it has asked, even if the platform removes
the mark while no controller runs.
"""

from gpugate.api.names import GROUP
from gpugate.api.record import Record

ANNOTATION = f"{GROUP}/repair-request"


class RepairRequest(Record):
    step: str  # the name of the attempt
    kind: str  # this and the next two describe the mark
    key: str
    value: str
    adopted: bool = False  # someone else had set the mark already, so it is not gpugate's to remove
    signs: tuple[str, ...] = ()  # the signs of work that the Node had before the request
    status: str = ""  # what the platform's status label said before the request
