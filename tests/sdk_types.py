"""Holds a request's body against the types of the vendor's own SDK. Unknown fields are faults."""

import collections.abc
import functools
import json
import types
import typing

import botocore.session
import botocore.validate
import pydantic
import typing_extensions
from google.genai import types as genai

CONVERSE = botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("Converse")
GEMINI_FIELDS = {
    "contents": list[genai.Content],
    "systemInstruction": genai.Content,
    "generationConfig": genai.GenerationConfig,
    "tools": list[genai.Tool],
    "toolConfig": genai.ToolConfig,
    "safetySettings": list[genai.SafetySetting],
}


@functools.cache
def fields_of(kind):
    """A TypedDict's fields, and the names of those that it requires."""
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    return hints, {
        name for name, hint in hints.items() if typing.get_origin(hint) is typing_extensions.Required
    }


def faults(value, kind, place="body"):
    """Where JSON differs from one of the TypedDicts that OpenAI and Anthropic publish."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, typing_extensions.TypeAliasType):
        return faults(value, kind.__value__, place)
    if origin in (typing_extensions.Required, typing_extensions.NotRequired, typing.Annotated):
        return faults(value, arguments[0], place)
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, choice, place) for choice in arguments), key=len)
    if kind is object or kind is typing.Any:
        return []
    if origin in (typing.Literal, typing_extensions.Literal):
        fits = any(value == choice and type(value) is type(choice) for choice in arguments)
    elif typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        hints, required = fields_of(kind)
        found = [f"{place}.{name} is missing" for name in required - value.keys()]
        for name, inner in value.items():
            found += (
                faults(inner, hints[name], f"{place}.{name}")
                if name in hints
                else [f"{place}.{name} is unknown"]
            )
        return found
    elif origin in (dict, collections.abc.Mapping) and isinstance(value, dict):
        return [
            fault for name, inner in value.items() for fault in faults(inner, arguments[1], f"{place}.{name}")
        ]
    elif origin not in (None, dict, collections.abc.Mapping) and isinstance(value, list):
        return [
            fault for at, item in enumerate(value) for fault in faults(item, arguments[0], f"{place}[{at}]")
        ]
    else:
        fits = type(value) is kind or (kind is float and type(value) is int)
    return [] if fits else [f"{place} cannot be {json.dumps(value)[:80]}"]


def gemini_faults(body):
    found = [f"body.{name} is unknown" for name in body.keys() - GEMINI_FIELDS.keys()]
    for name in body.keys() & GEMINI_FIELDS.keys():
        try:
            pydantic.TypeAdapter(GEMINI_FIELDS[name]).validate_json(json.dumps(body[name]))
        except pydantic.ValidationError as error:
            found.append(str(error))
    return found


def bedrock_faults(value, shape):
    report = botocore.validate.ParamValidator().validate(value, shape)
    return [report.generate_report()] if report.has_errors() else list(unlisted(value, shape))


def unlisted(value, shape):
    """The texts that are none of their shape's choices, which botocore leaves to the server."""
    if shape.type_name == "list":
        for item in value:
            yield from unlisted(item, shape.member)
    elif shape.type_name == "structure" and not shape.is_document_type:
        for name, inner in value.items():
            yield from unlisted(inner, shape.members[name])
    elif shape.type_name == "string" and shape.enum and value not in shape.enum:
        yield f"{shape.name} cannot be {value}"
