"""Undeclared missing codes: values that look like a code *and* stand apart from the rest.

Neither sign is enough alone. An age of 99 looks like a code, and a gross outlier stands apart.
"""

import numpy as np

from bayesfa.data.columns import plain
from bayesfa.data.problems import Problem, listing


def _customary_codes() -> np.ndarray:
    codes = [32767.0, 32768.0, 65535.0, 2.0**31 - 1, 2.0**31, 1e20, 1e30, 9.969209968386869e36]
    for digits in range(2, 11):
        nines = 10.0**digits - 1
        codes += [nines, nines - 1, nines - 2, nines / 9 * 8, nines / 9 * 7, nines / 9 * 6]
        codes += [float(f"{nines:.0f}.{'9' * decimals}") for decimals in range(1, 5)]
    codes += [-code for code in codes] + [*range(-9, 0), 7, 8, 9, -9.9, -9.99, -9.999]
    return np.unique(np.concatenate([codes, np.array(codes, dtype=np.float32)]))


CODES = _customary_codes()
_CODE_SET = frozenset(CODES.tolist())
# Codes that are hardly ever a measurement, even in the midst of others.
_STRIKING = CODES[(CODES <= -99) | ((CODES >= 999) & (CODES % 10 == 9))]
_TAIL = 20


def check_codes(ordered: np.ndarray, name: str, n_items: int) -> Problem | None:
    """Look for missing codes in a column, given as its sorted values without gaps."""
    low, high = _code_runs(ordered, 1), _code_runs(-ordered[::-1], -1)
    n = len(ordered)
    # A long code at one end must not distort the view of the other end.
    start = max([count for count in low if abs(ordered[count - 1]) > 9], default=0)
    stop = n - max([count for count in high if abs(ordered[n - count]) > 9], default=0)
    if not (low or high) or _is_bipolar(ordered):
        low = high = []
    found = set(_spikes(ordered))
    for count in reversed(low):
        rest = ordered[count:stop] if stop > count else ordered[count:]
        if stands_apart(ordered[count - 1], count, rest, n_items):
            found.update(np.unique(ordered[:count]))
            break
    for count in reversed(high):
        rest = ordered[start : n - count] if start < n - count else ordered[: n - count]
        if stands_apart(ordered[n - count], count, rest, n_items):
            found.update(np.unique(ordered[n - count :]))
            break
    if not found:
        return None
    rest = ordered[~np.isin(ordered, list(found))]
    among = f" among values from {rest[0]:g} to {rest[-1]:g}" if len(rest) else ""
    return Problem(
        name,
        "Likely missing codes",
        "Declare the codes, as in missing_values=[-99], or replace them with NaN. If the values "
        "are real, pass missing_values=[] or name the column in allow=[...].",
        as_written(sorted(found)) + among,
    )


def as_written(codes: list[float]) -> str:
    """List codes as the user would type them, without the noise of single precision."""
    return listing([plain(code if code % 1 == 0 else float(f"{code:.7g}")) for code in codes])


def stands_apart(code: float, count: int, rest: np.ndarray, n_items: int) -> bool:
    """Whether `count` copies of a code are implausible beyond one end of the sorted `rest`."""
    if code < -9 and rest[0] >= 0:
        return True
    span = rest[-1] - rest[0]
    if span == 0:
        return abs(code) >= 99 and abs(code) > 10 * abs(rest[0])
    edge, outward = (code, rest) if code > rest[-1] else (-code, -rest[::-1])
    gap = edge - outward[-1]
    steps = np.diff(rest)
    step = steps[steps > 0].min()
    # A code lies away from zero: 99 below values near 200 is not one.
    if gap < 1.5 * step or 0 < code < min(rest[0], 999):
        return False
    has_fractions = bool(np.any(rest % 1))
    if abs(code) < 10:
        if has_fractions and not (code <= -9 or (code == -1 and rest[0] >= 0)):
            return False
        if _breaks_scale(code, count, rest, has_fractions):
            return True
    elif gap > 8 * span:
        return True
    if (code <= -99 or (code == -9 and has_fractions and step < 0.05)) and gap > 0.6 * span:
        return True
    # A lone 99 among ages up to 65 is an age.
    is_near = 10 < code < 2 * rest[-1]
    if is_near and (count < 3 or gap < 0.25 * span):
        return False
    level = (2e-2 if abs(code) >= 99 and not is_near else 1e-3) / n_items
    return tail_probability(edge, count, outward, step) < level


def _breaks_scale(code: float, count: int, rest: np.ndarray, has_fractions: bool) -> bool:
    """Whether a one-digit code lies off a scale that plainly ends before it."""
    if len(rest) + count < 20 or rest[0] < 0 or code == -rest[-1]:
        return False
    is_rating = not has_fractions and rest[-1] <= 10
    if code <= -7:
        return is_rating or count >= 3 or len(rest) >= 100
    if code < 0 and rest[0] > 0 and (count >= 4 or (is_rating and 4 <= rest[-1] <= 7)):
        return True
    end = rest[0] if code < 0 else rest[-1]
    # Many answers at the end and none on the steps after it. Counts, from 0, need more.
    evidence = np.count_nonzero(rest == end) * (abs(code - end) - 1) * np.sqrt(count)
    is_beside = end > 0 if code < 0 else code - end > 2
    return bool(is_rating and is_beside and evidence >= (60 if rest[0] == 0 else 12))


def tail_probability(value: float, count: int, rest: np.ndarray, step: float) -> float:
    """Return the chance of `count` values this far above the sorted `rest`, under a power tail.

    Let d be distances from the median, and g Hill's estimate from the k largest of the rest.
    Then t = count log(d_value / d_largest) / g has P(T > t) = (1 + t / k)^-k. So ratings, which
    end abruptly, expose a near code, while skewed counts, which thin out, do not.
    """
    n = len(rest)
    k = max(1, min(_TAIL, n // 2 - 1))
    ranks = np.concatenate([[(n - 1) // 2 - (n > 3)], np.arange(n - k - 1, n)])
    # Spread tied values evenly over the step that they were rounded to.
    first, last = (np.searchsorted(rest, rest[ranks], side) for side in ("left", "right"))
    spread = rest[ranks] + step * ((ranks - first + 0.5) / (last - first) - 0.5)
    distance = spread[1:] - spread[0]
    if distance[0] <= 0:
        return 1.0
    hill = max(np.log(distance[1:] / distance[0]).mean(), 1e-12)
    t = count * np.log((value - step / 2 - spread[0]) / distance[-1]) / hill
    return float((1 + t / k) ** -k)


def _code_runs(ordered: np.ndarray, sign: int) -> list[int]:
    """Return the number of values up to each successive code at the start, short of all."""
    counts = [0]
    while sign * ordered[counts[-1]] in _CODE_SET:
        count = int(np.searchsorted(ordered, ordered[counts[-1]], "right"))
        if count == len(ordered):
            break
        counts.append(count)
    # Several one-digit values that hardly repeat are a tail, not a set of codes.
    return [
        count
        for k, count in enumerate(counts[1:], 1)
        if k == 1 or count >= 3 * k or abs(ordered[count - 1]) > 9 or abs(ordered[0]) > 9
    ]


def _is_bipolar(ordered: np.ndarray) -> bool:
    """Whether this is a scale such as -2, -1, 1, 2, whose hole in the middle means nothing."""
    if ordered[0] >= 0 or not 0 < ordered[-1] <= 9:
        return False
    levels = np.unique(ordered)
    mirrored = np.isin(-levels, levels)
    return bool(mirrored[0] and mirrored.mean() > 0.7)


def _spikes(ordered: np.ndarray) -> list[float]:
    """Return the striking codes that occur far more often than the 20 values nearest to them."""
    codes = _STRIKING[(ordered[0] <= _STRIKING) & (ordered[-1] >= _STRIKING)]
    counts = np.searchsorted(ordered, codes, "right") - np.searchsorted(ordered, codes)
    if not np.any(counts >= 5):
        return []
    levels, repeats = np.unique(ordered, return_counts=True)
    spikes = []
    for k in np.searchsorted(levels, codes[counts >= 5]):
        around = np.concatenate([repeats[max(k - 10, 0) : k], repeats[k + 1 : k + 11]])
        if len(around) >= 10 and repeats[k] >= 5 * around.max():
            spikes.append(levels[k])
    return spikes
