"""JSON Schemas that are enforced, each with an answer that it must allow, and those that are refused."""

import datetime
import enum
import json
import re
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic

STRING, INTEGER, NUMBER, NULL = ({"type": name} for name in ("string", "integer", "number", "null"))


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def listed(item, **keywords):
    return {"type": "array", "items": item, "minItems": 3, "maxItems": 5} | keywords


def check(schema, text):
    """Raises unless the text is JSON that fits the schema, formats included."""
    value = json.loads(text)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # No lone surrogate, and no infinity.
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    kind(schema, format_checker=kind.FORMAT_CHECKER).validate(value)
    return value


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, pydantic.Field(gt=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    good: bool


class Parrot(pydantic.BaseModel):
    kind: Literal["parrot"] = "parrot"
    good: bool
    words: list[Annotated[str, pydantic.Field(min_length=1, max_length=8)]] = pydantic.Field(max_length=2)


class Household(pydantic.BaseModel):
    pet: Cat | Dog | Parrot = pydantic.Field(discriminator="kind")
    door: Colour = pydantic.Field(description="A description beside a reference")
    floor: int | None
    place: tuple[float, Literal["N", "S"]]
    counts: dict[str, int] = pydantic.Field(max_length=2)
    paint: dict[Colour, bool] = pydantic.Field(max_length=2)


class Formats(pydantic.BaseModel):
    """pydantic reads these itself, which `jsonschema` does only with more packages."""

    moment: datetime.datetime
    day: datetime.date
    hour: datetime.time
    span: datetime.timedelta
    key: uuid.UUID
    version: pydantic.UUID4
    link: pydantic.AnyUrl


TREE = {
    "type": "object",
    "properties": {
        "value": {"type": "integer", "minimum": 0, "maximum": 99},
        "children": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    },
    "required": ["value"],
}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}

ENFORCED = {
    "anything": (True, {"a": [1, -2.5e-8, None, {}], 'b"\n': "\\ é 🚢"}),
    "types": (listed({"type": ["integer", "null", "boolean", "string"]}), [-(2**63), None, False, ""]),
    "pydantic": (
        Household.model_json_schema(),
        {"pet": {"kind": "parrot", "good": True, "words": ["hé"]}, "door": "red", "floor": None}
        | {"place": [51.5, "N"], "counts": {"a b": 1}, "paint": {"green": True}},
    ),
    "formats": (
        Formats.model_json_schema(),
        {"moment": "2024-02-29T23:59:01.5+01:00", "day": "0476-12-31", "hour": "08:30:00Z", "span": "P1DT2H"}
        | {"key": str(uuid.UUID(int=2**127)), "version": "9f1c2a4e-7b3d-4c5a-8e6f-0a1b2c3d4e5f"}
        | {"link": "https://docs.example.org:8080/a%20b?c=d#e"},
    ),
    "addresses": (
        record(**{name: STRING | {"format": name} for name in ("ipv4", "ipv6", "email", "colour")}),
        {"ipv4": "10.0.255.1", "ipv6": "2001:db8::1", "email": "a.b@my-mail.example.org", "colour": "any"},
    ),
    "a format with a length": (STRING | {"format": "email", "maxLength": 60}, "ann@example.org"),
    "zod": (
        DRAFT_7
        | record(
            mail=STRING | {"format": "email", "pattern": ZOD_EMAIL},
            count=INTEGER | {"minimum": -(2**53) + 1, "maximum": 2**53 - 1},
            maybe={"anyOf": [{"not": {}}, NUMBER]},
            pair={"type": "array", "items": [STRING, NULL], "additionalItems": False},
            table={"type": "object", "propertyNames": STRING, "additionalProperties": NULL},
        ),
        {"mail": "o.neil@a.io", "count": 2**53 - 1, "maybe": 0.5, "pair": ["a", None], "table": {"k": None}},
    ),
    "recursion": (TREE, {"value": 1, "children": [{"value": 2, "children": [{"value": 3}]}, {"value": 99}]}),
    "references": (
        {"$defs": {"a/b c": {"$ref": "#/definitions/x"}}, "definitions": {"x": INTEGER | {"maximum": 5}}}
        | listed({"$ref": "#/$defs/a~1b%20c", "minimum": 3}),
        [3, 4, 5],
    ),
    "allOf": (
        {
            "allOf": [
                record(a=INTEGER),
                record(b=NULL, a={"minimum": 7}),
                {"properties": {"a": {"maximum": 8}}},
            ]
        },
        {"a": 8, "b": None},
    ),
    "keywords beside anyOf": (
        {"type": "object", "properties": {"a": NULL, "b": NULL}, "anyOf": [{"required": [n]} for n in "ab"]},
        {"b": None},
    ),
    "keywords beside enum": (
        listed(
            {
                "enum": ["a", "long", 1, 2.5, 9, None],
                "type": ["string", "integer"],
                "maxLength": 2,
                "maximum": 5,
            }
        ),
        ["a", 1, "a"],
    ),
    "constants": (
        listed({"enum": [{"a": [1, {}], "b": "/"}, 'q"\\\n\x00é', [], -0.25]}),
        [{"a": [1, {}], "b": "/"}, 'q"\\\n\x00é', []],
    ),
    "oneOf that is apart": (
        listed(
            {"oneOf": [INTEGER | {"maximum": 0}, NUMBER | {"minimum": 1}, {"const": "a"}, record(a=NULL)]}
        ),
        [0, 1.5, "a", {"a": None}],
    ),
    "not that is apart": (listed({"type": "integer", "minimum": 1, "not": {"const": 0}}), [1, 2, 3]),
    "integer bounds": (
        listed({"type": "integer", "exclusiveMinimum": -12.5, "exclusiveMaximum": 103}),
        [-12, 0, 102],
    ),
    "narrow bounds": (
        listed({"type": "number", "exclusiveMinimum": 1000000, "maximum": 1000000.001}),
        [1000000.001, 1000000.0001, 1000000.0005],
    ),
    "bounds around 0": (listed({"minimum": -0.1, "exclusiveMaximum": 0.05}), [-0.1, 0, 0.0499]),
    "positive": (listed({"type": "number", "exclusiveMinimum": 0}), [6.02e23, 1e-9, 3]),
    "bounds as flags": (
        DRAFT_4 | listed({"type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 3}),
        [2, 3, 2],
    ),
    "multiples": (
        record(
            a=listed(INTEGER | {"multipleOf": 7, "minimum": 1}),
            b=listed(NUMBER | {"multipleOf": 25, "maximum": 60}),
        ),
        {"a": [7, 1001, 14], "b": [50, 0, -275]},
    ),
    "lengths": (
        record(
            a=STRING | {"maxLength": 2},
            b=STRING | {"minLength": 3, "maxLength": 300},
            c=STRING | {"minLength": 4},
        ),
        {"a": "\n🚢", "b": "é" * 300, "c": 'four\n"more"'},
    ),
    "patterns": (
        record(
            zip={"pattern": r"^\d{5}(-\d{4})?$"},
            name={"pattern": r"^[^\W\d]\w*$"},
            rest={"pattern": r"^\D\S\W$"},
        ),
        {"zip": "12345-6789", "name": "_a1", "rest": "aé-"},
    ),
    "patterns with escapes": (listed({"pattern": r'^"[\\\n\t]+"[^a]$'}), ['"\\\n"b', '"\t""', '"\n"\\']),
    "patterns with no anchor": (
        record(a={"pattern": "^ab"}, b={"pattern": "[a-x]$|^y$"}, c={"pattern": "e"}),
        {"a": "abc", "b": "a box", "c": "the end"},
    ),
    "a pattern with a length": (
        listed({"pattern": "^[a-z][a-z0-9_]*$", "minLength": 4, "maxLength": 6}),
        ["ab_1", "abcdef", "a____"],
    ),
    "lists": (
        record(
            a={"prefixItems": [NULL, INTEGER], "items": {"const": 1}, "minItems": 1, "maxItems": 4},
            b={"prefixItems": [NULL, False]},
            c={"items": False},
            d={"items": NULL, "uniqueItems": True, "maxItems": 1},
        ),
        {"a": [None, 5, 1, 1], "b": [None], "c": [], "d": [None]},
    ),
    "optional members": (
        {
            "properties": dict.fromkeys("abc", NULL) | {"d": False},
            "minProperties": 1,
            "additionalProperties": STRING,
        },
        {"a": None, "c": None},
    ),
    "a required name with no schema": (
        {"properties": {"a": NULL}, "required": ["b"], "additionalProperties": INTEGER},
        {"a": None, "b": 1},
    ),
    "awkward names": (
        record(**dict.fromkeys(["", 'a"b', "a\\b/", "é\n", "type", "$ref", "properties", "root ::="], NULL)),
        dict.fromkeys(["", 'a"b', "a\\b/", "é\n", "type", "$ref", "properties", "root ::="]),
    ),
    "keys with a pattern": (
        {"patternProperties": {"^k[0-9]$": INTEGER}, "minProperties": 1, "maxProperties": 3},
        {"k1": 1, "k2": 2},
    ),
    "no arguments": ({"type": "object", "properties": {}}, {}),
    "annotations": (
        listed(
            INTEGER
            | {"title": "t", "default": "x", "nullable": True, "x-order": {"if": 1}, "format": "int32"}
        ),
        [1, 2, 3],
    ),
    "a part that cannot end": (
        {
            "properties": {"a": {"$ref": "#/$defs/a"}, "b": NULL},
            "$defs": {"a": record(a={"$ref": "#/$defs/a"})},
        },
        {"b": None},
    ),
}


def nested(depth):
    return NULL if depth == 0 else {"items": nested(depth - 1)}


def at_a(schema, keyword, *fragments):
    """A schema with this one as its property `a`, and what its refusal says."""
    return record(a=schema), (f"'{keyword}' at '#/properties/a'", *fragments)


REFUSED = [
    at_a({"if": NULL, "then": False}, "if", "cannot be enforced"),
    at_a({"contains": NULL}, "contains"),
    at_a({"dependentRequired": {"a": ["b"]}}, "dependentRequired"),
    at_a({"dependentSchemas": {"a": False}}, "dependentSchemas"),
    at_a({"dependencies": {"a": ["b"]}}, "dependencies"),
    at_a({"$dynamicRef": "#a"}, "$dynamicRef"),
    at_a({"not": NULL}, "not"),
    at_a({"oneOf": [INTEGER, NUMBER]}, "oneOf", "use 'anyOf'"),
    at_a({"oneOf": [record(x=STRING), record(x={"const": "a"})]}, "oneOf"),
    at_a({"items": STRING, "uniqueItems": True}, "uniqueItems"),
    at_a(NUMBER | {"multipleOf": 0.01}, "multipleOf", "whole number"),
    at_a(STRING | {"format": "regex"}, "format", "'regex'"),
    at_a({"pattern": "^a(?=b)"}, "pattern", "a look-ahead at character 3"),
    at_a({"pattern": "^([a-z]+,)*$", "maxLength": 9}, "pattern", "'maxLength'"),
    at_a({"enum": ["a", "b"], "pattern": "a"}, "pattern", "beside 'enum'"),
    ({"allOf": [{"pattern": "a"}], "pattern": "b"}, ("'pattern' at '#/allOf/0'", "beside another")),
    at_a({"type": "object", "minProperties": 2}, "minProperties"),
    at_a({"properties": {"x": NULL, "y": NULL}, "maxProperties": 1}, "maxProperties"),
    at_a(record(x=NULL) | {"patternProperties": {"x": STRING}}, "patternProperties"),
    at_a(record(x=NULL) | {"propertyNames": {"maxLength": 0}}, "propertyNames"),
    at_a({"allOf": [record(x=NULL)], "unevaluatedProperties": False}, "unevaluatedProperties"),
    at_a({"$ref": "other.json#/a"}, "$ref", "the same schema"),
    at_a({"$ref": "#/$defs/missing"}, "$ref", "no schema there"),
    at_a({"$id": "other.json", "$ref": "#"}, "$ref", "'$id'"),
    at_a({"type": "float"}, "type", "'float'"),
    at_a({"minLength": -1}, "minLength", "0 or more"),
    at_a({"required": True}, "required", "a list of names"),
    (record(a=INTEGER | {"minimum": 0.2, "maximum": 0.8}), ("allows no value at '#/properties/a'",)),
    (record(a={"$ref": "#"}), ("requires itself",)),
    ({"$ref": "#"}, ("refers to itself",)),
    (False, ("allows no value",)),
    ('{"type": ', ("not valid JSON",)),
    (json.dumps(nested(64)), ("more than 64 deep",)),
    (json.dumps(record(**{f"p{i}": NULL for i in range(1025)})), ("more than 1024 members",)),
    ({"description": "a" * 2**18}, ("the most is 262144",)),
    ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(30)]}, ("too complex",)),
    ({"pattern": "^((ab|c){1000}){1000}$"}, ("too complex",)),
]

REGEXES = {
    r"\(\d{3}\) \d{3}-\d{4}": "(555) 010-0199",
    r"^(yes|no|)$": "",
    r"[A-Z][a-z ]{2,40}[.!?]": "Ships float.",
    r"(?P<word>[é-ü🚢]+?)(?:,\s\w){0,2}": "é🚢, a,\tb",
    r"[^\s\]a-y-]{3}.\.\x41\u00e9{2}a{b}": "zZ1\t.Aééa{b}",
    r"(a*|b)*c?(d?){2,}": "aabdd",
}

REFUSED_REGEXES = {
    r"a(?!b)": "a look-ahead at character 2",
    r"(?<=a)b": "a look-behind",
    r"(a)\1": "a back-reference",
    r"\bword": "a word boundary",
    r"\p{L}": "a Unicode property",
    r"(?i)a": "a flag",
    r"a^b": "an anchor",
    r"a++": "possessive",
    r"[[:alpha:]]": "POSIX",
    r"a{,3}": "no lower bound",
    r"a{3,2}": "out of order",
    r"[z-a]": "malformed range",
    r"\Qa": r"the escape \Q",
    r"é(a": "not closed at character 2",
    r"*a": "nothing to repeat",
    "a" * 4097: "more than 4096 bytes",
    "(" * 40 + ")" * 40: "more than 32 deep",
}


def matches(regex, text):
    return re.fullmatch(regex, text) is not None
