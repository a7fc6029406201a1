"""Writes .env, with new secrets, for both the site and presence-ws."""

import argparse
import base64
import os
import secrets
import shlex


def environment(site_url: str, presence_url: str) -> dict[str, str]:
    return {
        # The site reads these.
        "SITE_URL": site_url,
        "SITE_PRESENCE_URL": presence_url,
        "SITE_SESSION_KEY": secrets.token_hex(32),
        # Both read these.
        "PRESENCE_JWT_KEY": secrets.token_hex(32),
        "PRESENCE_WEBHOOK_SECRET": "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
        # presence-ws reads these.
        "PRESENCE_ORIGIN": site_url,
        "PRESENCE_MEMBERS_ROOM": "class-*",
        "PRESENCE_WEBHOOK_URL": f"{site_url}/presence-events",
        "PRESENCE_WEBHOOK_EVENT": "viewer.joined",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site-url", default="http://127.0.0.1:8000")
    parser.add_argument("--presence-url", default="http://127.0.0.1:8765")
    arguments = parser.parse_args()
    variables = environment(arguments.site_url.rstrip("/"), arguments.presence_url.rstrip("/"))
    os.umask(0o077)
    try:
        with open(".env", "x") as file:
            for name, value in variables.items():
                print(f"export {name}={shlex.quote(value)}", file=file)
    except FileExistsError:
        parser.error(".env exists already; delete it to make new secrets")


if __name__ == "__main__":
    main()
