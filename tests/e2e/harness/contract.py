"""Holds what the server sends against the OpenAPI document."""

import functools
import json
import re
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

ROOT = Path(__file__).resolve().parents[3]
DOCUMENT = json.loads((ROOT / "src/api/native/openapi.json").read_text())

# Each operation of the document, by its method and its path's pattern.
OPERATIONS = {
    (method.upper(), pattern): operation
    for pattern, item in DOCUMENT["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}


def resolve(node):
    if "$ref" not in node:
        return node
    return functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], DOCUMENT)


def validate(schema, value, what):
    validator = Draft202012Validator(
        {**schema, "components": DOCUMENT["components"]}, format_checker=Draft202012Validator.FORMAT_CHECKER
    )
    fault = best_match(validator.iter_errors(value))
    assert fault is None, (
        f"{what} breaks the OpenAPI document at {fault.json_path}: {fault.message:.500}\n{value!r:.2000}"
    )


def check_schema(name, value):
    """Checks a value against a named schema, such as a WebSocket frame against "Event", and returns it."""
    validate({"$ref": f"#/components/schemas/{name}"}, value, name)
    return value


def find_operation(method, path):
    for (its_method, pattern), operation in OPERATIONS.items():
        if its_method == method and re.fullmatch(re.sub(r"{\w+}", "[^/:]+", pattern), path):
            return operation
    return None


def find_response(method, path, status):
    path = re.sub(r"^/api/v1/", "/v1/", path)
    operation = find_operation("GET" if method == "HEAD" else method, path)
    if operation and str(status) in operation["responses"]:
        return resolve(operation["responses"][str(status)])
    assert status >= 400, f"the OpenAPI document has no {status} for {method} {path}"
    if operation:
        return resolve(operation["responses"]["default"])
    return DOCUMENT["components"]["responses"][
        "SessionError" if path.startswith("/v1/sessions/") else "Error"
    ]


def check_response(response):
    """An httpx hook. It reads a JSON body, and leaves any other to be streamed."""
    method = response.request.method
    path = response.request.url.raw_path.decode().partition("?")[0]
    what = f"the {response.status_code} answer to {method} {path:.200}"
    documented = find_response(method, path, response.status_code)
    assert response.headers.get("x-request-id"), f"{what} has no x-request-id"

    media_type = response.headers.get("content-type", "").partition(";")[0]
    assert media_type in documented.get("content", [""]), f"{what} has the undocumented type {media_type!r}"
    if media_type == "application/json" and method != "HEAD":
        response.read()
        validate(documented["content"][media_type]["schema"], response.json(), what)
