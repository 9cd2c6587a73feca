"""The subset of JSON Schema that structured output supports."""

SUPPORTED_KEYWORDS = {
    *("type", "title", "description", "properties", "required", "additionalProperties", "items", "minItems"),
    *("enum", "const", "anyOf", "allOf", "$ref", "$defs", "format", "pattern", "default"),
}
MAX_OPTIONAL_PROPERTIES = 24
MAX_UNIONS = 16


def find_schema_errors(root):
    optional_count = union_count = 0
    unvisited = [(root, ())]
    while unvisited:
        schema, path = unvisited.pop()
        for keyword in schema.keys() - SUPPORTED_KEYWORDS:
            yield f"schema: {keyword} is not supported"
        if schema.get("minItems", 0) > 1:
            yield "schema: minItems above 1 is not supported"
        if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
            yield "schema: objects must set additionalProperties to false"
        if reference := schema.get("$ref"):
            if reference in path or not reference.startswith("#/$defs/"):
                yield "schema: recursive and external references are not supported"
                return
            unvisited.append((_resolve_reference(schema, root), (*path, reference)))
        properties = schema.get("properties", {})
        optional_count += len(properties.keys() - set(schema.get("required", ())))
        union_count += "anyOf" in schema or isinstance(schema.get("type"), list)
        children = [*properties.values(), *schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("items")]
        unvisited += [(child, path) for child in children if child]
    if optional_count > MAX_OPTIONAL_PROPERTIES or union_count > MAX_UNIONS:
        yield (
            f"schema: at most {MAX_OPTIONAL_PROPERTIES} optional and {MAX_UNIONS} union-typed parameters are supported"
        )


def build_minimal_value(schema, root=None):
    """Return the smallest value that is valid for `schema`."""
    root = root or schema
    match schema:
        case {"$ref": _}:
            return build_minimal_value(_resolve_reference(schema, root), root)
        case {"const": value} | {"enum": [value, *_]}:
            return value
        case {"anyOf": choices}:
            return None if {"type": "null"} in choices else build_minimal_value(choices[0], root)
        case {"type": "object"}:
            return {name: build_minimal_value(schema["properties"][name], root) for name in schema.get("required", ())}
        case {"type": "array"}:
            return [build_minimal_value(schema["items"], root)] if schema.get("minItems") else []
        case {"format": "date"}:
            return "2000-01-01"
        case {"format": "date-time"}:
            return "2000-01-01T00:00:00Z"
    return {"string": "", "integer": 0, "number": 0, "boolean": False, "null": None}[schema["type"]]


def _resolve_reference(schema, root):
    return root["$defs"][schema["$ref"].rpartition("/")[2]]
