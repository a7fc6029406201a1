"""Calls each function of a generated Python client with no more than it requires.

test_generated_clients.py runs it beside the client. It prints what each function returned.
"""

import datetime
import importlib
import inspect
import json
import os
from pathlib import Path

from presence_api import AuthenticatedClient, models

ARGUMENTS = {
    "room": "直播/100% ?#",
    "viewer": "zoë/7",
    "name": "sales",
    "id": "current",
    "glob": "*",
    "day": [datetime.date.today()],
}
ARGUMENTS_OF = {
    "read_counts": {"room": [ARGUMENTS["room"], "other"]},
    "read_statuses": {"viewer": [ARGUMENTS["viewer"]]},
    "look_up_viewers": {"body": models.Lookup(ids=[ARGUMENTS["viewer"], 42])},
    "send_heartbeats": {"body": models.HeartbeatList(viewers=["guest:tv-7", 42])},
    "send_site_heartbeats": {"body": models.HeartbeatList(viewers=["guest:tv-7"], ttl=0)},
    "replace_policy": {"body": models.PolicyBody(capacity=5)},
    "update_policy": {"body": models.PolicyChange(queue=True)},
    "rename_show": {"body": models.NewTitle(title=None)},
    "record_view": {"body": models.View(viewer=ARGUMENTS["viewer"])},
    "create_key": {"body": models.KeyRequest(rooms=["a"], can=[models.KeyRequestCanItem.READ])},
}
# The first two make something to read, and the last four take it away.
FIRST = ["send_heartbeat", "start_show"]
LAST = ["end_show", "kick_viewer", "erase_viewer", "erase_room"]

backend = AuthenticatedClient(os.environ["API"], os.environ["KEY"])
viewer = AuthenticatedClient(os.environ["API"], os.environ["TOKEN"])
groups = {path.stem: path.parent.name for path in Path("presence_api/api").glob("*/[a-z]*.py")}
results = {}
for name in [*FIRST, *sorted(groups.keys() - {*FIRST, *LAST}), *LAST]:
    call = importlib.import_module(f"presence_api.api.{groups[name]}.{name}").sync_detailed
    known = ARGUMENTS | ARGUMENTS_OF.get(name, {})
    known["client"] = viewer if groups[name] == "for_viewers" else backend
    parameters = inspect.signature(call).parameters.values()
    answer = call(
        **{each.name: known[each.name] for each in parameters if each.default is each.empty}
    )
    parsed = answer.parsed.to_dict() if hasattr(answer.parsed, "to_dict") else answer.parsed
    results[name] = [answer.status_code, parsed]
print(json.dumps(results))
