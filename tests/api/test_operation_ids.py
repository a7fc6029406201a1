"""Generated clients name their functions and modules after these, so none may ever change.

An id is the name of the route's function. To rename that, give the route its old `operation_id`.
"""

IDS = {
    "For viewers": {
        "read_count": "GET /v1/rooms/{room}/count",
        "send_heartbeat": "POST /v1/rooms/{room}/heartbeat",
        "send_site_heartbeat": "POST /v1/heartbeat",
        "list_members": "GET /v1/rooms/{room}/members",
        "read_counts": "GET /v1/counts",
        "read_top": "GET /v1/top",
        "read_statuses": "GET /v1/statuses",
    },
    "Site": {
        "read_site": "GET /v1/site",
    },
    "Rooms": {
        "list_rooms": "GET /v1/rooms",
        "read_room": "GET /v1/rooms/{room}",
        "list_room_viewers": "GET /v1/rooms/{room}/viewers",
    },
    "Erasing": {
        "erase_room": "DELETE /v1/rooms/{room}",
        "erase_viewer": "DELETE /v1/viewers/{viewer}",
    },
    "Viewers": {
        "list_viewers": "GET /v1/viewers",
        "list_profiles": "GET /v1/profiles",
        "look_up_viewers": "POST /v1/viewers/lookup",
        "read_viewer": "GET /v1/viewers/{viewer}",
    },
    "Heartbeats": {
        "send_heartbeats": "POST /v1/rooms/{room}/heartbeats",
        "send_site_heartbeats": "POST /v1/heartbeats",
    },
    "Kicks and bans": {
        "kick_viewer": "POST /v1/viewers/{viewer}/kick",
        "list_all_bans": "GET /v1/bans",
        "list_bans": "GET /v1/viewers/{viewer}/bans",
        "lift_viewer_bans": "DELETE /v1/viewers/{viewer}/bans",
    },
    "Refusals": {
        "list_refusals": "GET /v1/refusals",
    },
    "Policies": {
        "read_policy": "GET /v1/rooms/{room}/policy",
        "replace_policy": "PUT /v1/rooms/{room}/policy",
        "update_policy": "PATCH /v1/rooms/{room}/policy",
        "list_queue": "GET /v1/rooms/{room}/queue",
        "delete_policy": "DELETE /v1/rooms/{room}/policy",
    },
    "Figures": {
        "read_room_stats": "GET /v1/rooms/{room}/stats",
        "read_site_stats": "GET /v1/site/stats",
        "list_room_stats": "GET /v1/site/stats/rooms",
        "read_room_series": "GET /v1/rooms/{room}/series",
        "read_site_series": "GET /v1/site/series",
    },
    "Visits": {
        "list_room_visits": "GET /v1/rooms/{room}/visits",
        "list_site_visits": "GET /v1/site/visits",
        "list_returning_users": "GET /v1/site/returning",
        "read_user_days": "GET /v1/viewers/{viewer}/days",
    },
    "Shows": {
        "list_shows": "GET /v1/rooms/{room}/shows",
        "start_show": "POST /v1/rooms/{room}/shows",
        "read_show": "GET /v1/rooms/{room}/shows/{id}",
        "rename_show": "PATCH /v1/rooms/{room}/shows/{id}",
        "end_show": "POST /v1/rooms/{room}/shows/{id}/end",
        "list_attendance": "GET /v1/rooms/{room}/shows/{id}/viewers",
        "list_first_users": "GET /v1/rooms/{room}/first",
    },
    "Counters and views": {
        "add_to_counter": "POST /v1/rooms/{room}/counters/{name}",
        "record_view": "POST /v1/rooms/{room}/views",
    },
    "Keys": {
        "create_key": "POST /v1/keys",
        "read_current_key": "GET /v1/keys/current",
    },
    "Health": {
        "read_echo_ticket": "GET /v1/echo-ticket",
        "read_health": "GET /v1/health",
        "read_metrics": "GET /metrics",
    },
    "Probes": {
        "liveness": "GET /healthz",
        "readiness": "GET /readyz",
    },
}


async def test_every_route_has_its_id_and_no_two_share_one(api):
    found, ids = {}, []
    for path, operations in (await api.read("/openapi.json"))["paths"].items():
        for method, operation in operations.items():
            [tag] = operation["tags"]
            found.setdefault(tag, {})[operation["operationId"]] = f"{method.upper()} {path}"
            ids.append(operation["operationId"])
    assert found == IDS
    assert len(ids) == len(set(ids))
