"""Stock generators make clients that work. The commands and examples are those of docs/api.md."""

import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY
from tests.support import require_program

HERE = Path(__file__).parent
MANUAL = (HERE.parents[1] / "docs" / "api.md").read_text()
_, GENERATE_PYTHON, PYTHON, GENERATE_TYPESCRIPT, TYPESCRIPT = re.findall(
    r"```\w+\n(.*?)```", MANUAL.split("## Generated clients")[1].split("\n## ")[0], re.DOTALL
)
PRINTED = "3\nPremière\ncy bea\nann\n404 no_such_show\n"
MISUSE = """
// @ts-expect-error: there is no such field
() => room.data?.cuont;
// @ts-expect-error: a title is a string
() => client.POST("/v1/rooms/{room}/shows", { params: { path }, body: { title: 1 } });
// Fields that have defaults may be left out.
() => client.PUT("/v1/rooms/{room}/policy", { params: { path }, body: { capacity: 1 } });
"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    server = serve_for_module(
        jwt_key=JWT_KEY, guest_room="*", members_room="*", top_rooms="*", timeout=600
    )
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        for user in ("ann", "bea", "cy"):
            token = mint(JWT_KEY, user, (), 600)
            beat = client.post("/v1/rooms/caf%C3%A9%2F1/heartbeat", params={"token": token})
            beat.raise_for_status()
    return server


async def operation_ids(api):
    paths = (await api.read("/openapi.json"))["paths"]
    return {each["operationId"] for operations in paths.values() for each in operations.values()}


def shell(server, folder, programs):
    """Runs a line with `programs` first on PATH. It must succeed, and say nothing on stderr."""
    variables = os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "API": server.url,
        "KEY": server.api_key,
        "TOKEN": mint(JWT_KEY, "zoë/7", (), 600),
        "PYTHONUTF8": "1",
        "npm_config_update_notifier": "false",
    }

    def run(line):
        done = subprocess.run(
            line, shell=True, cwd=folder, env=variables, capture_output=True, encoding="utf-8"
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
        return done.stdout

    return run


async def test_a_python_client_runs_the_example_and_calls_every_route(server, operator, tmp_path):
    # The client runs in the generator's virtual environment, which has what it needs.
    run = shell(server, tmp_path, Path(require_program("openapi-python-client")).resolve().parent)
    run(f"{GENERATE_PYTHON.strip()} --fail-on-warning")
    (tmp_path / "example.py").write_text(PYTHON)
    assert run("python example.py") == PRINTED

    (tmp_path / "every.py").write_text((HERE / "call_every_route.py").read_text())
    results = json.loads(run("python every.py"))
    assert set(results) == await operation_ids(operator(server))
    assert {name: answer for name, (status, answer) in results.items() if status >= 300} == {}
    assert results["list_members"][1]["room"] == "直播/100% ?#"
    assert results["kick_viewer"][1]["rooms"] == ["直播/100% ?#"]


async def test_a_typescript_client_has_every_route_and_runs_the_example(server, operator, tmp_path):
    generator = Path(require_program("openapi-typescript")).resolve()
    modules = next(folder for folder in generator.parents if folder.name == "node_modules")
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    run = shell(server, tmp_path, modules / ".bin")
    run(GENERATE_TYPESCRIPT)
    types = (tmp_path / "presence-api.d.ts").read_text()
    assert set(re.findall(r'operations\["(\w+)"\]', types)) == await operation_ids(operator(server))

    # In place of @types/node, which would double the time to compile.
    node = "declare const process: { env: Record<string, string> };\n"
    (tmp_path / "example.ts").write_text(TYPESCRIPT + MISUSE + node)
    config = {"strict": True, "module": "nodenext", "types": [], "skipDefaultLibCheck": True}
    (tmp_path / "tsconfig.json").write_text(json.dumps({"compilerOptions": config}))
    run("tsc")
    assert run("node example.js") == PRINTED
