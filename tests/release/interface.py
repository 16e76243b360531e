"""Describe hpcenv's interface as one flat table, and compare two such tables.

A key is "SORT OWNER: MEMBER", such as "parameter create: name" or "json Plan: .packages[].name".
"""

import enum
import inspect
import json

import pydantic
import typer.main

import hpcenv
from hpcenv.cli.commands import app_for

REQUIRED = "<required>"


def describe():
    table = {}
    for name in hpcenv.__all__:
        table |= describe_name(name, getattr(hpcenv, name))
    root = typer.main.get_command(app_for(""))
    table |= describe_parameters("hpcenv", root)
    for name in sorted(root.commands):
        # A command runs in the app that is made for its name.
        table |= describe_command(f"hpcenv {name}", typer.main.get_command(app_for(name)).commands[name])
    return json.loads(json.dumps(table, default=_plain))


def _plain(value):
    return value.value if isinstance(value, enum.Enum) else str(value)


def describe_name(name, value):
    if not inspect.isclass(value):
        return describe_function(name, value)
    bases = [base.__name__ for base in value.__mro__[1:-1] if base.__name__ in hpcenv.__all__ or not _is_ours(base)]
    table = {f"class {name}": {"bases": bases}}
    for base in filter(_is_ours, reversed(value.__mro__)):
        for member in vars(base):
            if not member.startswith(("_", "model_")) or member == "__init__":
                table |= _describe_member(value, name, member)
    if issubclass(value, pydantic.BaseModel):
        table |= _describe_fields(name, value)
        schema = value.model_json_schema(mode="serialization")
        table |= _describe_json(f"json {name}: ", schema, schema.get("$defs", {}))
    return table


def _is_ours(cls):
    return cls.__module__.partition(".")[0] in ("hpcenv", "tests")


def _describe_member(cls, name, member):
    value = getattr(cls, member)
    if inspect.isroutine(value):
        return describe_function(f"{name}.{member}", value)
    return {f"attribute {name}: {member}": {"value": value} if isinstance(value, int | str) else {}}


def _describe_fields(name, model):
    """Programs make these two models themselves, so their fields are arguments too."""
    if name not in ("Resources", "Target"):
        return {}
    table = {f"function {name}": {}}
    for field_name, field in model.model_fields.items():
        table[f"parameter {name}: {field_name}"] = {"default": REQUIRED if field.is_required() else field.default}
    return table


def describe_function(name, function):
    table = {f"function {name}": {}}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        facts = {"kind": parameter.kind.name.lower()}
        if parameter.kind < parameter.KEYWORD_ONLY:
            facts["position"] = position
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts["default"] = REQUIRED if parameter.default is parameter.empty else parameter.default
        table[f"parameter {name}: {parameter.name}"] = facts
    return table


def _describe_json(key, schema, definitions):
    """The JSON types at a path and at every path below it. The names of classes play no part."""
    table = {key: {"types": []}}
    facts = table[key]
    for branch in _branches(schema, definitions):
        facts["types"] = sorted({*facts["types"], branch.get("type", "any")})
        if "enum" in branch or "const" in branch:
            facts["choices"] = [*facts.get("choices", []), *branch.get("enum", [branch.get("const")])]
        children = {f".{name}": child for name, child in branch.get("properties", {}).items()}
        children |= {f"[{index}]": child for index, child in enumerate(branch.get("prefixItems", []))}
        children |= {"[]": branch.get("items"), ".*": branch.get("additionalProperties")}
        for step, child in children.items():
            if isinstance(child, dict):
                table |= _describe_json(key + step, child, definitions)
    return table


def _branches(schema, definitions):
    if "$ref" in schema:
        return _branches(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [branch for option in options for branch in _branches(option, definitions)]
    return [schema]


def describe_command(name, command):
    table = describe_parameters(name, command)
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        table |= describe_command(f"{name} {word}", subcommand)
    return table


def describe_parameters(name, command):
    table = {f"command {name}": {}}
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        facts = _describe_value(parameter) | {"default": REQUIRED if parameter.required else parameter.default}
        if parameter in arguments:
            table[f"argument {name}: {arguments.index(parameter)}"] = facts
            continue
        spellings = {"aliases": parameter.opts[1:], "opposites": parameter.secondary_opts}
        facts |= {fact: flags for fact, flags in spellings.items() if flags}
        table[f"flag {name}: {parameter.opts[0]}"] = facts
    return table


def _describe_value(parameter):
    schema = pydantic.TypeAdapter(parameter.type_descriptor.annotation).json_schema()
    table = _describe_json("", schema, schema.get("$defs", {}))
    value = table.get("[]", table[""])
    facts = {"takes": value["types"][0] + ("..." if "[]" in table else "")}
    limits = {"choices": value.get("choices"), "min": parameter.min, "max": parameter.max}
    return facts | {fact: limit for fact, limit in limits.items() if limit is not None}


def breaks(released, current):
    """Each way in which a program written against `released` could fail against `current`."""
    problems = []
    for key, facts in released.items():
        if key not in current:
            problems.append(f"{key} is gone")
            continue
        for fact in sorted(facts.keys() | current[key].keys()):
            old, new = facts.get(fact), current[key].get(fact)
            if not _is_compatible(key.split()[0], fact, old, new):
                problems.append(f"{key} changed its {fact} from {old} to {new}")
    for key in sorted(current.keys() - released.keys()):
        owner = key.partition(" ")[2].partition(":")[0]
        is_old_owner = f"function {owner}" in released or f"command {owner}" in released
        if is_old_owner and current[key].get("default") == REQUIRED:
            problems.append(f"{key} is new and required")
    return problems


def _is_compatible(sort, fact, old, new):
    match fact:
        case "bases" | "aliases" | "opposites":
            return set(old or ()) <= set(new or ())
        case "choices" if old is None:
            # A result may name its values, but a command may not refuse values that it took.
            return sort == "json"
        case "choices":
            return new is None or set(old) <= set(new)
        case "types":
            return set(new) <= set(old)
        case "default":
            return old in (REQUIRED, new)
        case "kind":
            return old == new or (old, new) == ("keyword_only", "positional_or_keyword")
        case "takes" if sort == "argument":
            return new in (old, f"{old}...")
        case "position":
            return old in (None, new)
    return old == new
