"""Frozen, checked settings: worlds, model configs and recipes are all made of these."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from interp_physics.errors import InputError, unknown


class Settings(BaseModel):
    """Named values that are validated when set. A bad one raises an `InputError` that names its key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        fields = type(self).model_fields
        for key in values.keys() - fields.keys():
            raise unknown(f"{type(self).__name__} key", key, fields)
        for key, value in values.items():
            if isinstance(value, bool) and fields[key].annotation not in (bool, bool | None):
                raise InputError(f"{type(self).__name__} key {key!r} does not take true or false.")
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            if first["type"] == "value_error":
                raise InputError(str(first["ctx"]["error"])) from None
            given = "" if first["type"] == "missing" else f", got {first['input']!r}"
            raise InputError(f"{type(self).__name__} key {key!r}: {first['msg'].lower()}{given}.") from None

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**dict(self), **changes})
