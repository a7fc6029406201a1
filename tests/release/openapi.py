"""What a client that was written for one OpenAPI document would find broken in another."""

from math import inf

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def breaks(old, new):
    (old_inputs, old_outputs), (new_inputs, new_outputs) = _fields(old), _fields(new)
    had, has = old_inputs | old_outputs, new_inputs | new_outputs
    found = [(place, "is gone") for place in had if place not in has]
    for place, now in new_inputs.items():
        was = old_inputs.get(place)
        if now["required"] and place[:-1] in had and not (was and was["required"]):
            found.append((place, "is now required"))
        if was:
            found += [(place, change) for change in _narrowings(was, now)]
    for place, was in old_outputs.items():
        now = new_outputs.get(place, was)
        if was["required"] and not now["required"]:
            found.append((place, "may now be missing"))
        if was["types"] and not set() < now["types"] <= was["types"]:
            found.append((place, f"may now be {sorted(now['types'])}"))
    return [f"{' '.join(place)} {change}" for place, change in found]


def _narrowings(was, now):
    if now["types"] and not was["types"] <= now["types"]:
        yield f"takes only {sorted(now['types'])}"
    if "enum" in now and not ("enum" in was and set(was["enum"]) <= set(now["enum"])):
        yield f"takes only {now['enum']}"
    if "default" in was and was["default"] != now.get("default"):
        yield "has another default"
    if any(now.get(name, -inf) > was.get(name, -inf) for name in _FLOORS):
        yield "has a higher minimum"
    if any(now.get(name, inf) < was.get(name, inf) for name in _CEILINGS):
        yield "has a lower maximum"


def _fields(document):
    """All that is sent, and all that is answered, by place. The names of models do not matter."""

    def choices(schema):
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return choices(document["components"]["schemas"][name])
        parts = [part for word in ("anyOf", "oneOf", "allOf") for part in schema.get(word, ())]
        return [schema, *(choice for part in parts for choice in choices(part))]

    def walk(fields, place, schema, required):
        every = choices(schema)
        merged = {name: value for choice in every for name, value in choice.items()}
        types = {choice["type"] for choice in every if "type" in choice}
        fields[place] = merged | {"types": types, "required": required}
        for name, field in merged.get("properties", {}).items():
            walk(fields, (*place, name), field, name in merged.get("required", ()))
        for word in ("items", "additionalProperties"):
            if isinstance(merged.get(word), dict):
                walk(fields, (*place, "[]"), merged[word], False)

    inputs, outputs = {}, {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = (f"{method.upper()} {path}",)
            walk(inputs, route, {}, False)
            for each in operation.get("parameters", ()):
                place = (*route, f"{each['in']} {each['name']}")
                walk(inputs, place, each["schema"], each.get("required", False))
                if each["in"] == "header":
                    inputs[place]["types"].discard("null")  # No header can be sent as that.
            body = operation.get("requestBody", {})
            for media, content in body.get("content", {}).items():
                walk(inputs, (*route, media), content["schema"], body.get("required", False))
                # The document leaves this unsaid, so test_interface.py asks the server itself.
                inputs[*route, media]["types"].discard("null")
            for status, response in operation["responses"].items():
                walk(outputs, (*route, status), {}, False)
                for media, content in response.get("content", {}).items():
                    walk(outputs, (*route, status, media), content.get("schema", {}), False)
    return inputs, outputs
