"""Stored profiles are found by any part, and last as long as their user's visits."""

import orjson
import pytest

from presence_ws.core.days import DAY
from presence_ws.history.profiles import save_profiles
from presence_ws.history.reports import profiles


def save(harness, **by_user):
    rows = [(user, 1, orjson.dumps(each).decode(), harness.now) for user, each in by_user.items()]
    with harness.database.writing() as connection:
        save_profiles(connection, rows)


def found(harness, part="", name=None):
    return [each["viewer"] for each in harness.items("profiles", limit=2, name=name, part=part)]


@pytest.mark.parametrize("few_visits", [0, profiles.FEW_VISITS])
async def test_a_search_takes_text_as_people_type_it(open_harness, monkeypatch, few_visits):
    monkeypatch.setattr(profiles, "FEW_VISITS", few_visits)
    harness = await open_harness()
    await harness.join("class", "u1", "u2")
    await harness.leave("class", "u2")
    await harness.archive()
    save(
        harness,
        u1={"name": "Élan  Straße", "seat": 4217},
        u2={"name": "学员\0七 🙂", "note": "100%_\\"},
        u3={"name": "elan"},
    )
    expected = {
        "": ["u1", "u2", "u3"],
        "U2": ["u2"],
        "élan strasse": ["u1"],
        "elan": ["u3"],
        "\uff14\uff12": ["u1"],
        "学员": ["u2"],
        "🙂": ["u2"],
        "%": ["u2"],
        "_\\": ["u2"],
        "name": [],
    }
    assert {part: found(harness, part) for part in expected} == expected
    assert found(harness, name="class") == ["u1", "u2"]


async def test_it_is_kept_for_as_long_as_a_visit(open_harness):
    harness = await open_harness(retention_days=2, lease=600)
    save(harness, once={"name": "a"}, again={"name": "b"}, stays={"name": "c"})
    await harness.join("class", "once", "again", "stays")
    await harness.leave("class", "once")
    await harness.until(harness.now + 2 * DAY)
    await harness.leave("class", "again")
    await harness.until(harness.now + DAY + 1000)
    await harness.archive()
    harness.expire()
    assert found(harness) == ["again", "stays"]
