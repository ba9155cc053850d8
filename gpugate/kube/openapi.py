"""Converts a pydantic model to the structural OpenAPI schema that a CustomResourceDefinition needs."""

from pydantic import BaseModel

from gpugate.api.record import Json

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_CONSTRAINTS = (
    *("type", "format", "enum", "pattern", "required"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "minProperties"),
)


def strict_schema(model: type[BaseModel]) -> Json:
    """Returns a schema with which the API server refuses what the model would refuse."""
    schema = model.model_json_schema(mode="validation")
    return _strict(schema, schema.get("$defs", {}))


def open_schema(model: type[BaseModel]) -> Json:
    """Returns a schema that describes each field, but with which the API server refuses and prunes nothing.

    A record that another release wrote, or that is damaged, must reach gpugate as it is. Even a `type` could
    refuse one, so types are given only in the descriptions.
    """
    schema = model.model_json_schema(mode="serialization")
    return _open([schema], schema.get("$defs", {}))


def _branches(schema: Json, definitions: Json) -> list[Json]:
    """Returns the shapes, other than null, that a value can have, with each reference resolved."""
    own = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf", "oneOf")}
    if "$ref" in schema:
        return _branches(definitions[schema["$ref"].rpartition("/")[2]] | own, definitions)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [branch for choice in choices for branch in _branches(choice | own, definitions)]
    return [] if schema.get("type") == "null" else [schema]


def _strict(schema: Json, definitions: Json) -> Json:
    [shape] = _branches(schema, definitions)  # a structural schema cannot express a union
    result = {"description": _summary(shape)} if "description" in shape else {}
    converted: Json = result | {key: shape[key] for key in _CONSTRAINTS if key in shape}
    if "properties" in shape:
        fields = shape["properties"].items()
        converted["properties"] = {name: _strict(field, definitions) for name, field in fields}
    for key in ("items", "additionalProperties"):
        if key in shape:
            converted[key] = _strict(shape[key], definitions)
    return converted


def _open(schemas: list[Json], definitions: Json) -> Json:
    """Merges the shapes of a union, so that the result has the fields of all of them."""
    shapes = [shape for schema in schemas for shape in _branches(schema, definitions)]
    converted: Json = {"description": _describe(shapes), "nullable": True, _PRESERVE: True}
    fields: dict[str, list[Json]] = {}
    for shape in shapes:
        for name, field in shape.get("properties", {}).items():
            fields.setdefault(name, []).append(field)
    if fields:
        converted["properties"] = {name: _open(choices, definitions) for name, choices in fields.items()}
    if items := [shape["items"] for shape in shapes if "items" in shape]:
        converted["items"] = _open(items, definitions)
    return converted


def _describe(shapes: list[Json]) -> str:
    types = dict.fromkeys(shape.get("type", "any") for shape in shapes)
    values = dict.fromkeys(str(value) for shape in shapes for value in _values(shape))
    sentences = list(dict.fromkeys(_summary(shape) for shape in shapes if "description" in shape))
    sentences.append(f"Type: {' or '.join(types)}.")
    if values:
        sentences.append(f"Values: {', '.join(values)}.")
    return " ".join(sentences)


def _values(shape: Json) -> list[object]:
    return [shape["const"]] if "const" in shape else list(shape.get("enum", ()))


def _summary(shape: Json) -> str:
    """Returns the first paragraph of a description. The rest of a docstring is about the code."""
    return " ".join(shape["description"].partition("\n\n")[0].split())
