"""The annotation that records that gpugate has asked a platform, such as a cloud, to repair a node.

gpugate asks by setting a mark on the Node, which is a label, an annotation or a condition. The annotation is
written in the same patch as the mark. So gpugate knows that it has asked, even if the platform removes the
mark while no controller runs.
"""

from gpugate.api.names import GROUP
from gpugate.api.record import Record

ANNOTATION = f"{GROUP}/repair-request"


class RepairRequest(Record):
    step: str  # the name of the repair attempt
    kind: str  # this field and the next two describe the mark
    key: str
    value: str
    adopted: bool = False  # someone else had already set the mark, so gpugate must not remove it
    # The signs of someone else's work, such as taints or a cordon, that the Node had before the request.
    signs: tuple[str, ...] = ()
    status: str = ""  # what the platform's status label said before the request
