"""The base classes of every record that one gpugate process stores for another."""

from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Json = dict[str, Any]
# Epoch seconds, up to the year 5000. A wider range would not survive the conversion to a label or a date.
LATEST_TIME = 1e11
Time = Annotated[float, Field(ge=0, le=LATEST_TIME)]

# The kind of a repair, such as `reboot`, has the key `rung` in stored records and in commands' JSON.
REPAIR_KEY = Field(validation_alias="rung", serialization_alias="rung")

_WIRE = ConfigDict(
    alias_generator=to_camel,
    validate_by_name=True,
    serialize_by_alias=True,
    defer_build=True,
    cache_strings="keys",
)


class Record(BaseModel):
    """An immutable value, camelCase on the wire.

    Unknown keys are ignored, because releases run side by side during an upgrade.
    """

    model_config = ConfigDict(**_WIRE, frozen=True)

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with these fields changed."""
        if unknown := changes.keys() - vars(self).keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)


class Editable(BaseModel):
    """A record whose fields can be assigned. Only the code that has read it may keep a reference to it."""

    model_config = _WIRE

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


def to_datetime(seconds: float) -> datetime:
    """Converts epoch seconds to a time as Kubernetes writes it, in whole seconds and UTC."""
    return datetime.fromtimestamp(int(seconds), UTC)
