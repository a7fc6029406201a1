"""One receiver's URL: a signed POST, and whether it was acknowledged.

A URL may carry a secret in its user, path or query, so only `label` is ever shown.
"""

import asyncio
import base64
import contextlib
import hashlib
import hmac
import time
from urllib.parse import urlsplit

import httpx

from presence_ws.outbound import REQUEST_ERRORS, describe_failure, http_client, request_url

TIMEOUT = 10.0
MAX_ANSWER_BYTES = 64 * 1024
ANSWER_WAIT = 0.25
# Shorter than the 2 to 5 s after which common servers close an idle connection.
KEEP_IDLE = 1.5


class DeliveryFailed(Exception):
    """Worth retrying. The message is safe to log.

    `unavailable` means that the receiver took no request just then, whatever was in it.
    """

    def __init__(
        self,
        reason: str,
        retry_after: float = 0,
        maybe_too_big: bool = False,
        unavailable: bool = False,
    ) -> None:
        super().__init__(reason)
        self.unavailable = unavailable
        self.retry_after = retry_after
        self.maybe_too_big = maybe_too_big


def url_id(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:8]


def _shown_id(url: str) -> str:
    """Without the password, which people choose: guesses at it could be checked by a digest."""
    password = urlsplit(url).password
    return url_id(url.replace(f":{password}@", "@", 1) if password else url)


def signed_headers(key: bytes, body: bytes, timestamp: int) -> dict[str, str]:
    """The Standard Webhooks headers. Equal bodies get equal ids, whichever node sends them."""
    message_id = "msg_" + hashlib.sha256(body).hexdigest()[:32]
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": "v1," + base64.b64encode(signature).decode(),
    }


class WebhookEndpoint:
    def __init__(self, url: str, secret: str) -> None:
        self._url = request_url(url, "a --webhook-url")
        self.label = f"{self._url.scheme}://{self._url.netloc.decode()}#{_shown_id(url)}"
        self._key = base64.b64decode(secret.removeprefix("whsec_"))
        self._client = http_client(KEEP_IDLE)

    async def post(self, body: bytes) -> None:
        headers = signed_headers(self._key, body, int(time.time()))
        headers["content-type"] = "application/json"
        request = self._client.build_request("POST", self._url, content=body, headers=headers)
        try:
            async with asyncio.timeout(TIMEOUT):
                response = await self._client.send(request, stream=True)
        except TimeoutError:
            raise DeliveryFailed(f"no answer within {TIMEOUT:g} s", maybe_too_big=True) from None
        except REQUEST_ERRORS as error:
            unavailable = isinstance(error, httpx.ConnectError)
            raise DeliveryFailed(describe_failure(error), unavailable=unavailable) from None
        await _discard_body(response)
        if not response.is_success:
            hint = " (redirects are not followed)" if response.is_redirect else ""
            raise DeliveryFailed(
                f"status {response.status_code}{hint}",
                _retry_after(response),
                maybe_too_big=response.status_code in (408, 413, 504),
                unavailable=response.status_code in (429, 503),
            )

    async def close(self) -> None:
        await self._client.aclose()


async def _discard_body(response: httpx.Response) -> None:
    """Only the status counts. A short body is read so that the connection can be used again."""
    try:
        with contextlib.suppress(TimeoutError, *REQUEST_ERRORS):
            async with asyncio.timeout(ANSWER_WAIT):
                async for _ in response.aiter_raw():
                    if response.num_bytes_downloaded > MAX_ANSWER_BYTES:
                        break
    finally:
        await response.aclose()


def _retry_after(response: httpx.Response) -> float:
    try:
        return int(response.headers.get("retry-after", 0))
    except ValueError:
        return 0
