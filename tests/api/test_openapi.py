"""The document is complete, and the server keeps to it whatever it is sent."""

import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

import presence_ws
from presence_ws.core.errors import REFUSAL_CODES
from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


async def test_every_body_has_a_model_with_an_example_that_fits_it(api):
    document = await api.read("/openapi.json")
    components = document["components"]
    bodies = [
        (f"{method} {path}", body["content"]["application/json"]["schema"])
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        for body in (operation.get("requestBody", {}), *operation["responses"].values())
        if "application/json" in body.get("content", {})
    ]
    assert len(bodies) >= 15
    for route, schema in bodies:
        reference = schema.get("anyOf", [schema])[0].get("$ref")
        assert reference, f"{route} has no model"
        model = components["schemas"][reference.rpartition("/")[2]]
        assert model.get("examples"), f"{route} has no example"
        for example in model["examples"]:
            jsonschema_rs.validate({**model, "components": components}, example)


@pytest.mark.timeout(400)
def test_no_input_gives_a_500_or_an_answer_outside_the_document(serve, tmp_path):
    opened = {"members_room": "*", "top_rooms": "live-*"}
    node = serve(
        jwt_key=JWT_KEY, guest_room="*", counter="likes", timezone="America/New_York", **opened
    )
    watcher = mint(JWT_KEY, "a-watcher", (), 3600, watch_globs=["*"])
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [warnings]
        fail-on = ["missing_auth"]
        [auth.openapi.key]
        bearer = "{node.api_key}"
        [[operations]]
        include-path = "/v1/statuses"
        headers = {{ Authorization = "Bearer {watcher}" }}
        """
    )
    run = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{node.url}/openapi.json"),
            *("--seed=1", "--max-examples=15", "--phases=examples,coverage,fuzzing"),
            *("--checks", ",".join(CHECKS), "--generation-database=none", "--no-color"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Traceback" not in node.log


async def test_the_manual_lists_every_route_and_every_error_code(api):
    root = Path(presence_ws.__file__).parent
    manual = "".join(
        (root.parent / "docs" / page).read_text() for page in ("api.md", "protocol.md")
    )
    source = "".join(file.read_text() for file in root.rglob("*.py"))
    codes = {*REFUSAL_CODES, *re.findall(r'\(\s*[45]\d\d,\s+"([a-z_]+)"', source)}
    assert len(codes) > len(REFUSAL_CODES) + 10
    assert [code for code in codes if f"`{code}`" not in manual] == []
    paths = (await api.read("/openapi.json"))["paths"]
    assert [path for path in paths if f"{path}`" not in manual] == []
