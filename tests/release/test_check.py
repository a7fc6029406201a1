"""`presence-ws check` is useful before an upgrade too, and does not blame a release for its age."""

from tests.launch.processes import command


def test_a_released_node_passes_and_its_address_is_not_checked(side_by_side):
    (_, old), _ = side_by_side
    result = command("check", old.url, PRESENCE_API_KEY=old.api_key)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    for start in ("ok upgrade", "ok viewer", "ok key", "ok redis", "not checked address"):
        assert any(line.startswith(start) for line in lines), result
    # No receiver listens for this deployment's webhooks.
    assert {line.split()[1] for line in lines if line.startswith("FAULT")} <= {"webhooks"}
