"""An agent's pydantic model as a schema that the API accepts, and what the model sends as that model again."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field, PydanticUserError

# The API refuses these. They are told to the model in words, and checked on the host.
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "minItems", "maxItems", "uniqueItems"),
)
_MAX_UNIONS = 16


class Quote(BaseModel):
    file: str = Field(description="A path in /workspace, such as steps/0012.txt, or a screenshot that you opened.")
    quote: str = Field(description="Text copied exactly from it, with no gaps. For a screenshot, what it shows.")


class Grounds(BaseModel):
    """What every verdict has. A schema that asks for `reasoning` can be refused, so it is `explanation` here."""

    explanation: str = Field(min_length=1, description="Two to five sentences: what happened, at which steps.")
    confidence: float = Field(ge=0, le=1, description="How likely it is that this verdict is right.")
    evidence: list[Quote] = Field(max_length=100, description="The few passages that decide the matter.")


def verdict_schema(returns: type[BaseModel]) -> dict[str, Any]:
    """Raises ValueError, with the reason, for a model that cannot be made to work."""
    own, common = _strict(returns), _strict(Grounds)
    fields = own.get("properties")
    if fields is None:
        raise ValueError(f"{returns.__name__} must be a model with named fields")
    if "evidence" in fields:
        raise ValueError("every verdict has checked `evidence` already, so give your field another name")
    for name, kind in (("reasoning", "string"), ("explanation", "string"), ("confidence", "number")):
        if fields.pop(name, {"type": kind}).get("type") != kind:
            raise ValueError(f"every verdict has `{name}` already, so yours must be a {kind} too, or have another name")
    grounds = common["properties"]
    schema = _object({"explanation": grounds.pop("explanation"), **fields, **grounds})
    if json.dumps(schema).count('"anyOf":') > _MAX_UNIONS:
        raise ValueError(f"the API takes at most {_MAX_UNIONS} fields that are unions or may be None")
    return schema


def parse_verdict(returns: type[BaseModel], verdict: dict[str, Any]) -> BaseModel:
    """The agent's own model, from a verdict as records hold it."""
    shared = {"reasoning": verdict.get("reasoning"), "explanation": verdict.get("reasoning")}
    given = {name: value for name, value in (verdict | shared).items() if name in returns.model_fields}
    return returns.model_validate_json(json.dumps(given), by_name=True, by_alias=False)


def quotes_in(value: Any) -> Iterator[Quote]:
    """Wherever they stand in a verdict, so that none goes unchecked."""
    if isinstance(value, Quote):
        yield value
    elif isinstance(value, BaseModel | list):
        for item in value if isinstance(value, list) else dict(value).values():
            yield from quotes_in(item)


def _strict(model: type[BaseModel]) -> dict[str, Any]:
    try:
        schema = model.model_json_schema(by_alias=False)
    except PydanticUserError as error:
        raise ValueError(f"{model.__name__} has a field that is not JSON ({error.message})") from error
    return _convert(schema, schema.get("$defs", {}), model.__name__, ())


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    # Everything is required: a default of False must never stand in for a judgement.
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def _convert(node: dict[str, Any], definitions: dict[str, Any], path: str, within: tuple[str, ...]) -> dict[str, Any]:
    if reference := node.get("$ref"):
        if reference in within:
            raise ValueError(f"{path} contains itself, and the API takes no recursive schema")
        target = definitions[reference.rpartition("/")[2]] | {k: v for k, v in node.items() if k != "$ref"}
        return _convert(target, definitions, path, (*within, reference))
    result: dict[str, Any] = {key: node[key] for key in ("type", "enum", "const") if key in node}
    if options := node.get("anyOf") or node.get("oneOf"):
        result = {"anyOf": [_convert(option, definitions, path, within) for option in options]}
    elif node.get("type") == "object":
        if "properties" not in node:
            raise ValueError(f"{path} is a dict with free keys, which the API cannot fill, so use a list of models")
        fields = node["properties"].items()
        result = _object({name: _convert(field, definitions, f"{path}.{name}", within) for name, field in fields})
    elif node.get("type") == "array":
        if "prefixItems" in node:
            raise ValueError(f"{path} is a tuple, which the API cannot fill, so use a list or a model")
        result["items"] = _convert(node.get("items", {}), definitions, path, within)
    elif not result:
        raise ValueError(f"{path} has no type, so give it one")
    bounds = ", ".join(f"{key} {node[key]}" for key in _BOUNDS if key in node and (key, node[key]) != ("minLength", 1))
    if description := f"{node.get('description', '')} {f'({bounds})' if bounds else ''}".strip():
        result["description"] = description
    return result
