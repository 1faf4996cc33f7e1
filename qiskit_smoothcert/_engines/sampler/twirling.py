"""Makes Runtime's twirling take exactly the shots that are asked for."""

import math


def shots_per_randomization(shots: int, count: int | str | None, each: int | str | None) -> int:
    """A divisor of the shots, given the user's options: Runtime would round 1 shot up to 64."""
    if isinstance(each, int):
        size = each
    elif isinstance(count, int):
        size = -(-shots // count)
    else:
        usual = max(64, math.ceil(shots / 32))
        small = [n for n in range(1, math.isqrt(shots) + 1) if shots % n == 0]
        size = min([*small, *(shots // n for n in small)], key=lambda n: abs(math.log(n / usual)))
    times = count if isinstance(count, int) else -(-shots // size)
    if times * size != shots:
        raise ValueError(
            f"twirling would take {times} randomizations of {size} shots where {shots} shots "
            'are asked for; make their product equal to that, or leave both "auto"'
        )
    return size
