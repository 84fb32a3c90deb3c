"""A form is saved as JSON Schema. One given as a pydantic model also keeps the name of that model."""

import json
import pkgutil
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, Secret, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from humantasks.forms.branches import properties_of
from humantasks.forms.references import Schema as Schema, resolved as resolved, target
from recovery.errors import Invalid
from recovery.files.content import MARK
from recovery.values import JSON
from recovery.values.parts import walk
from recovery.values.secrets import holds_secret

Form = type[BaseModel] | Mapping[str, Any]

MAX_BYTES = 100_000
_ENCODINGS = ("binary", "base64", "base64url", "data-url")
LOCAL = "<local>"  # in place of the name of a model that only the flow can reach


def _serializer(schema: Any) -> Any:
    return schema.get("serialization", {}).get("function")


_SECRET_SERIALIZER = _serializer(TypeAdapter(Secret[int]).core_schema)


class _Generator(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Describe a Decimal as a number. pydantic's schema allows any text, bypassing the bounds."""
        bounds = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
        given: dict[str, Any] = dict(schema)
        found = {word: float(given[name]) for name, word in bounds.items() if given.get(name) is not None}
        if given.get("multiple_of") or given.get("decimal_places") is not None:
            found["multipleOf"] = float(given.get("multiple_of") or f"1e-{given['decimal_places']}")
        return {"type": "number", "format": "money", **found}

    def json_or_python_schema(self, schema: core_schema.JsonOrPythonSchema) -> JsonSchemaValue:
        """pydantic marks `SecretStr` as `writeOnly`, but not `Secret[T]`."""
        made = super().json_or_python_schema(schema)
        return made | {"writeOnly": True} if _serializer(schema) is _SECRET_SERIALIZER else made

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Drop a default that holds a secret. Its mask would be offered, then sent as the secret."""
        made, inner = super().default_schema(schema), self.generate_inner(schema["schema"])
        if holds_secret(schema.get("default")) or (made.get("default") and inner.get("writeOnly")):
            made.pop("default", None)
        return made


def is_model(form: object) -> bool:
    return isinstance(form, type) and issubclass(form, BaseModel)


def find_model(name: str) -> type[BaseModel] | None:
    try:
        found = pkgutil.resolve_name(name)
    except (ValueError, ImportError, AttributeError):
        return None
    return found if is_model(found) else None


def saved_form(form: Any) -> tuple[str, str]:
    """The schema as JSON text, and the name by which a web process can find the model."""
    if form is None:
        return "", ""
    if isinstance(form, Mapping):
        return _checked(JSON.encode(dict(form), "form")), ""
    if not is_model(form):
        raise Invalid("form", "give a pydantic model (the class itself) or a JSON Schema")
    name = f"{form.__module__}:{form.__qualname__}"
    if find_model(name) is not form:
        own = form.__pydantic_decorators__
        if own.field_validators or own.model_validators:
            raise Invalid("form", f"define {form.__name__} at the top of a module, so its validators can run")
        name = LOCAL
    try:
        return _checked(JSON.encode(form.model_json_schema(schema_generator=_Generator), "form")), name
    except PydanticUserError:
        raise Invalid("form", f"{form.__name__} has a field that JSON Schema cannot describe") from None


@lru_cache(maxsize=64)
def _checked(text: str) -> str:
    from jsonschema import SchemaError  # slow to import, and most processes never need it
    from jsonschema.validators import Draft3Validator, Draft202012Validator, validator_for

    if len(text) > MAX_BYTES:
        raise Invalid("form", f"its schema can be at most {MAX_BYTES:,} characters")
    root = json.loads(text)
    dialect = validator_for({"$schema": str(root.get("$schema"))}, Draft202012Validator)
    if dialect is Draft3Validator:
        raise Invalid("form", "use draft 4 of JSON Schema or a later one")
    try:
        nodes = (node for node in walk(root) if isinstance(node, dict))
        references = {node["$ref"] for node in nodes if isinstance(node.get("$ref"), str)}
        # A reference may point where the check of the whole does not look.
        for part in (root, *(target(reference, root) for reference in references)):
            dialect.check_schema(part)
    except SchemaError as error:
        raise Invalid(".".join(map(str, ["form", *error.path])), error.message[:200]) from None
    except RecursionError:
        raise Invalid("form", "it is nested too deeply") from None
    for reference in references:
        resolved({"$ref": reference}, root)
    top = resolved(root, root)
    if top.get("type", "object") != "object" or not properties_of(root, root):
        raise Invalid("form", 'it must describe an object, as in {"type": "object", "properties": {…}}')
    return text


def is_money(node: Schema) -> bool:
    return node.get("format") in ("money", "decimal") and node.get("type") == "number"


def is_file(node: Schema) -> bool:
    """Whether it describes a `bide.File`."""
    id = node.get("properties", {}).get("id")
    is_marked = isinstance(id, dict) and str(id.get("pattern")).startswith(f"^{MARK}")
    return is_marked or (node.get("format") == "file" and node.get("type", "object") == "object")


def encoding_of(node: Schema) -> str:
    """How a string holds bytes: "binary", "base64", "base64url" or "data-url". Empty if it is text."""
    said = node.get("contentEncoding") or node.get("format")
    found = {"byte": "base64", "file": "binary"}.get(str(said), str(said))
    return found if node.get("type") == "string" and found in _ENCODINGS else ""


def opening_with(root: Schema, values: Mapping[str, Any]) -> Schema:
    """A model's schema with these values as its defaults, for drawing it filled in."""
    top = resolved(root, root)
    fields = top["properties"].items()
    return top | {"properties": {name: node | {"default": values.get(name)} for name, node in fields}}
