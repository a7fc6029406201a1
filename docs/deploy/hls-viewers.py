"""Counts the viewers of HLS streams from nginx's access log, which it reads on standard input.

Each line is a status, a stream and whatever tells players apart. See docs/heartbeats.md.
"""

import hmac
import json
import os
import sys
import threading
import time
from collections import defaultdict
from urllib.request import Request, urlopen

API, KEY = os.environ["API"], os.environ["KEY"]
# A secret that is the same wherever this runs, so that a player has one id.
SALT = os.environ["SALT"].encode()
# Seconds. TTL must exceed the longest pause between a player's requests, plus EVERY.
EVERY, TTL = float(os.environ.get("EVERY", 15)), float(os.environ.get("TTL", 30))
MOST_IN_A_REQUEST = 5000

seen = defaultdict(set)  # players by stream, since the last report
lock = threading.Lock()


def read_log():
    for line in sys.stdin.buffer:
        fields = line.rstrip().split(b" ", 2)
        # Only what was served counts, so nobody can make up a stream.
        if len(fields) == 3 and fields[0] in (b"200", b"206", b"304"):
            with lock:
                seen[fields[1].decode()].add(fields[2])


def guest_id(player):
    """With a secret, so that nobody can work out the address."""
    return "guest:hls-" + hmac.digest(SALT, player, "sha256")[:10].hex()


def send(room, viewers):
    body = json.dumps({"viewers": viewers, "ttl": TTL}).encode()
    headers = {"Authorization": f"Bearer {KEY}"}
    try:
        urlopen(Request(f"{API}/v1/rooms/{room}/heartbeats", body, headers), timeout=10).close()
    except OSError as error:
        # Their next requests make up for it.
        print(f"{room}: {error}", file=sys.stderr)


def report():
    with lock:
        streams = seen.copy()
        seen.clear()
    for room, players in streams.items():
        viewers = [guest_id(player) for player in players]
        for first in range(0, len(viewers), MOST_IN_A_REQUEST):
            send(room, viewers[first : first + MOST_IN_A_REQUEST])


reader = threading.Thread(target=read_log, daemon=True)
reader.start()
while reader.is_alive():
    time.sleep(EVERY)
    report()
