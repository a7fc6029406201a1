"""Where a deployment's keys live. The Lua files say what each key holds."""

# One hash tag per shard. Their slots are evenly spaced, so that any number of Cluster primaries
# with equal slot ranges get an equal share of shards. Changing one changes the stored format.
_TAGS = (
    "nbd ope 3el g95 bgq cup bc1 cq0 nsf oag 3tn 2fo bvs cdr br3 6jb "
    "1cj 0qk dmz mvc 5og aw6 hho asv dx8 ej9 d8p eny cun af4 hym abt"
)
TAGS = _TAGS.split()


def shard_key(prefix: str, shard: int, name: str) -> str:
    return f"{prefix}:{{{TAGS[shard]}}}:{name}"


def notification_channel(prefix: str, database: int) -> str:
    """All of a server's databases share channels, so the name has the number."""
    return f"{prefix}:{database}:bell"
