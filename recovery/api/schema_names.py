"""Names for types in the OpenAPI document, which has one namespace for every app."""

from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler


@dataclass(frozen=True)
class Named:
    """`Annotated[Status, Named("RunStatus")]`. The class keeps its name, which saved values may hold."""

    name: str

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return {**handler.resolve_ref_schema(handler(source)), "ref": self.name}
