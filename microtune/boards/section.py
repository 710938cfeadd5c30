"""The base of everything that people write by hand: profiles and project options."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The nearest choice if one is near, and otherwise all of them."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def spelt(pattern: str, description: str) -> AfterValidator:
    """Text that matches a pattern, which the error describes in words."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} cannot be used. Use {description}.")
        return text

    return AfterValidator(check)


class Section(BaseModel):
    """Immutable settings, in which a misspelt key is an error with a suggestion."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            unknown = [str(key) for key in values if key not in known]
            if unknown:
                raise ValueError(
                    " ".join(f"Unknown key {key!r}. {suggestion(key, known)}" for key in unknown)
                )
        return values


def explain(error: ValidationError) -> str:
    """A line for each mistake, with the key that it is under."""
    lines = []
    for mistake in error.errors():
        key = ".".join(str(part) for part in mistake["loc"])
        message = mistake["msg"].removeprefix("Value error, ")
        lines.append(f"  {key}: {message}" if key else f"  {message}")
    return "\n".join(lines)
