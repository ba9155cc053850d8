"""One RBAC right, with the fields of a SelfSubjectAccessReview. The controller and `doctor` check these."""

from typing import NamedTuple


class Right(NamedTuple):
    verb: str
    resource: str
    group: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""
