"""The rules of `every` and `coarse`, by which a page asks for fewer pushes."""

# Sockets that round to the same step share their passes.
EVERY_STEPS = (1, 2, 5, 10, 15, 30, 60)
# From each size on, the step at whose multiples a compact number such as 15.1K can change.
COARSE_STEPS = ((1_000_000, 500), (10_000, 50))


def least_gap(every: float, push_interval: float, interval: float) -> float:
    if every <= push_interval:
        return push_interval
    return min(interval, next((step for step in EVERY_STEPS if step >= every), interval))


def coarse_step(value: int) -> int:
    """The same for all values that look the same in compact form."""
    size = abs(value)
    step = next((step for least, step in COARSE_STEPS if size >= least), 1)
    rounded = size - size % step
    return rounded if value >= 0 else -rounded
