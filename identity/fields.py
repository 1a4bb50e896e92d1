"""What the statement of a class said, read from the class, for one that has no source."""

import dataclasses
from typing import Any, get_args, get_origin

from evalledger.identity.places import owner_of_module

_OF_A_FIELD = ("default", "default_factory", "metadata", "alias", "description", "validator")
_SETTINGS = ("_field_defaults", "__struct_defaults__", "model_config")


def _hint(hint: Any) -> Any:
    if (origin := get_origin(hint)) is not None:
        return [str(origin), *map(_hint, get_args(hint))]
    is_pythons = isinstance(hint, type) and owner_of_module(hint.__module__) == "python"
    return hint.__name__ if is_pythons else _field(hint) if _is_field(hint) else hint


def _is_field(value: Any) -> bool:
    return hasattr(value, "default_factory") and not isinstance(value, type)


def _field(field: Any) -> list[Any]:
    return [getattr(field, name, None) for name in _OF_A_FIELD]


def declared_by(kind: type) -> dict[str, Any]:
    """Its annotations, and the fields of a dataclass or of an attrs or pydantic class."""
    own = vars(kind)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    models = own.get("__pydantic_fields__", {}) | own.get("__private_attributes__", {})
    return {
        "hints": {name: _hint(hint) for name, hint in own.get("__annotations__", {}).items()},
        "fields": list(map(_field, [*fields, *own.get("__attrs_attrs__", ()), *models.values()])),
        "settings": [getattr(kind, name, None) for name in _SETTINGS],
    }
