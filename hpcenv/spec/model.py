"""The base of every model."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    """An immutable value that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
