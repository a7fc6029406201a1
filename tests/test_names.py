import ast
from collections import defaultdict


def test_no_two_classes_share_a_name(pytestconfig):
    places = defaultdict(list)
    for folder in ("presence_ws", "loadtest", "tests"):
        for path in (pytestconfig.rootpath / folder).rglob("*.py"):
            for node in ast.parse(path.read_text(encoding="utf-8")).body:
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(path.name)
    assert "Hub" in places
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
