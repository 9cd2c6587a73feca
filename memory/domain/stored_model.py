"""The base class of the models that memory stores as JSON."""

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)

    def to_json(self) -> str:
        """Return unescaped UTF-8 JSON, so that searching Redis for a word can prove that it was erased."""
        return self.model_dump_json(exclude_defaults=True)
