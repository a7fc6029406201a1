"""A Redis that somebody else looks after, and that others use too."""

import pytest

from loadtest.rig import RedisServer
from presence_ws.core.errors import StartupError
from presence_ws.presence.keys import notification_channel
from tests.cluster.test_link import linked
from tests.cluster.test_waiting import open_hub
from tests.launch.processes import command, only_line

pytestmark = pytest.mark.without_history


async def test_its_own_keys_and_no_dangerous_command_but_info_are_enough(
    own_redis, serve, join, prefix, room
):
    rules = (f"~{prefix}:*", f"&{prefix}:*", "+@all", "-@dangerous", "+info")
    own_redis.call("ACL", "SETUSER", "app", "on", ">word", *rules)
    servers = [serve(redis=f"redis://app:word@{own_redis.address}") for _ in range(2)]
    viewers = [await join(server, room) for server in servers]
    for viewer in viewers:
        await viewer.sees(2)
    assert own_redis.call("ACL", "LOG") == []


@pytest.mark.parametrize("options", [("--rename-command", "INFO", ""), ()])
def test_a_redis_that_refuses_info_stops_the_start_before_history_is_touched(options, tmp_path):
    with RedisServer(*options) as redis:
        if not options:
            redis.call("ACL", "SETUSER", "default", "-@dangerous")
        url = f"--redis={redis.url}"
        line = only_line(command("serve", "--port=0", "--data-dir", tmp_path, url))
    assert "refuses INFO" in line and "+info" in line
    assert not (tmp_path / "history.db").exists()


async def test_a_redis_that_refuses_info_to_scripts_is_not_written_to(own_redis):
    """Redis Cloud answers a client's INFO, and refuses a script's."""
    async with linked(own_redis.url) as link:
        own_redis.call("ACL", "SETUSER", "default", "-info")
        with pytest.raises(StartupError, match="scripts may not call INFO"):
            await open_hub(link)
    assert own_redis.call("DBSIZE") == 0


async def test_every_script_of_a_start_names_a_key(own_redis):
    """ElastiCache Serverless refuses any other."""
    with own_redis.connect().monitor() as monitor:
        async with linked(own_redis.url) as link:
            await open_hub(link)
        own_redis.call("ECHO", "done")
        commands = iter(lambda: monitor.next_command()["command"], "ECHO done")
        scripts = [each.split() for each in commands if each.startswith("EVAL")]
    by_digest = [words for words in scripts if words[0] == "EVALSHA"]
    assert by_digest and all(words[2] == "2" for words in by_digest)
    assert all("presence:{" in " ".join(words) for words in scripts)


async def test_a_stray_message_on_the_channel_is_ignored(shared_redis, prefix, serve, join, room):
    server = serve()
    viewer = await join(server, room)
    await viewer.sees(1)
    for message in (b"hello", b"\xff\n0", b"node\n99", b"node\nshard"):
        assert shared_redis.call("PUBLISH", notification_channel(prefix, 0), message) == 1
    await join(server, room)
    await viewer.sees(2)
    assert "Traceback" not in server.log
