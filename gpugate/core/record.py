"""The base of everything that one gpugate process stores for another."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class Record(BaseModel):
    """camelCase on the wire. Unknown keys are ignored: releases run side by side during an upgrade."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)
