"""`--schema`: the final answer has to be JSON that fits a JSON Schema."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any, NoReturn

import referencing
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import extend, validator_for
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from mini_agent.errors import UsageError
from mini_agent.journal import Journal
from mini_agent.text import map_json, valid_text

_MAX_PROBLEMS = 10
_FENCED = re.compile(r"(`{3,}|~{3,})(?:json[5c]?)?(.*?)\1", re.DOTALL | re.IGNORECASE)


class Schema:
    """Raises `UsageError` unless `text` is a valid schema that refers only to itself."""

    def __init__(self, text: str) -> None:
        try:
            document = _parse(text)
            kind = validator_for(document, default=Draft202012Validator)
            kind.check_schema(document)
            exact = extend(kind, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
            # An empty registry fetches nothing. The library's default one would.
            self._validator = exact(document, registry=referencing.Registry())
            _check_references(document, kind.check_schema)  # guard: bad-schema
            self._validator.is_valid(None)
        except (ValueError, TypeError, AttributeError) as error:  # guard: bad-schema
            raise UsageError(f"--schema: this is not a JSON Schema: {error}") from None
        except SchemaError as error:  # guard: bad-schema
            raise UsageError(f"--schema: at {error.json_path}: {error.message}") from None
        except Unresolvable as error:  # guard: bad-schema
            raise UsageError(
                f"--schema: the reference {error.ref} leads nowhere in this file, and nothing is "
                "fetched. Copy its target into $defs"
            ) from None
        except RecursionError:  # guard: bad-schema
            raise UsageError("--schema: it refers to itself without end") from None
        self.instruction = (
            "Your last message must be only JSON that fits this JSON Schema, with no report around "
            f"it:\n{json.dumps(document, ensure_ascii=False, separators=(',', ':'))}"
        )

    def problems_with(self, answer: Any) -> list[str]:
        errors = islice(self._validator.iter_errors(answer), _MAX_PROBLEMS)
        return [f"At {error.json_path}: {_both_ends(error.message)}" for error in errors]


@dataclass
class SchemaVerifier:
    """For one run. `text` is the JSON that was accepted last, and `answer` its value."""

    schema: Schema
    text: str = ""
    answer: Any = None
    has_objected: bool = False
    """Whether the latest answer was sent back."""

    async def objection(self, journal: Journal, *, can_go_on: bool) -> str:
        reply = journal.messages[-1].content.strip()
        fenced = _FENCED.fullmatch(reply)
        self.text = fenced[2].strip() if fenced else reply
        try:
            self.answer = _parse(self.text)
            # The journal has redacted the text, but an escape such as \\u0073 can hide a key.
            if (clean := map_json(self.answer, journal.clean)) != self.answer:  # guard: key-leak
                self.answer, self.text = clean, json.dumps(clean)
            problems = self.schema.problems_with(self.answer)
        except (ValueError, RecursionError) as error:
            problems = [f"It is not JSON: {error}"]
        self.has_objected = bool(problems)
        if problems:  # guard: unfit-answer
            return "\n".join(
                ["Your answer does not fit the schema. Send only the JSON.", *problems]
            )
        return ""


def _parse(text: str) -> Any:
    """Python's parser also takes what is not JSON, or could not be passed on as it is."""
    value = json.loads(text, parse_constant=_refuse, parse_float=_finite, object_pairs_hook=_object)
    if map_json(value, valid_text) != value:
        raise ValueError("it is nested too deeply, or holds half of a surrogate pair")
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("an object has the same name twice")
    return dict(pairs)


def _finite(text: str) -> float:
    return float(text) if math.isfinite(float(text)) else _refuse(text)


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a finite number")


def _multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    """The library divides floats, and so finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _check_references(document: Any, check_schema: Callable[[Any], object]) -> None:
    """Validation would meet a broken reference only after the whole run had been paid for."""
    root = referencing.Resource.from_contents(document, default_specification=DRAFT202012)
    pending = [(root, referencing.Registry[Any]().resolver_with_root(root))]
    followed = set()
    for resource, resolver in pending:
        keywords = resource.contents if isinstance(resource.contents, dict) else {}
        for name in keywords.keys() & {"$ref", "$dynamicRef"}:
            target = resolver.lookup(keywords[name])
            if id(target.contents) not in followed:
                followed.add(id(target.contents))
                check_schema(target.contents)
                pending.append((DRAFT202012.create_resource(target.contents), target.resolver))
        for part in resource.subresources():
            # The library takes a list of names in draft 7's `dependencies` for a schema.
            if not isinstance(part.contents, list):
                pending.append((part, resolver.in_subresource(part)))


def _both_ends(message: str) -> str:
    """A message quotes the whole value first, and gives the reason last."""
    return message if len(message) <= 400 else f"{message[:150]} ... {message[-250:]}"
