"""For tests that rule something out: the page's clock is run past the time when it could come."""

# Twice the longest wait before a retry, which is LONGEST_CEILING in retry.js.
EVERY_RETRY = 60

# Counted in the page, since Playwright hears of a socket only once its handshake is under way.
_COUNT_ATTEMPTS = """{
  window.attempts = 0;
  const counting = (action) => (...all) => (attempts++, action(...all));
  window.WebSocket = new Proxy(WebSocket, { construct: counting(Reflect.construct) });
  window.fetch = new Proxy(fetch, { apply: counting(Reflect.apply) });
}"""


async def control_time(profile):
    """Call this before opening a page that is given to `attempts_within`."""
    await profile.context.clock.install()
    await profile.context.add_init_script(_COUNT_ATTEMPTS)


async def attempts_within(page, seconds=EVERY_RETRY):
    """How many sockets and requests the page has begun, from its load until `seconds` from now."""
    await page.clock.run_for(seconds * 1000)
    return await page.evaluate("attempts")
