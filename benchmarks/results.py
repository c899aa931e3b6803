"""Looking things up in the results, which map "work, way" and a contender to what was measured."""

WAYS = ("read", "write")


def number(value):
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def works(results):
    return list(dict.fromkeys(work.rpartition(", ")[0] for work in results if work.endswith(WAYS)))


def by_way(results, work, who, field="value"):
    """The figures for reading and for writing, with None where there is none."""
    found = [results.get(f"{work}, {way}", {}).get(who) for way in WAYS]
    return [line and line[field] for line in found]


def figure(results, what, who="vfd"):
    """A figure that is neither a read's time nor a write's. None if there is none."""
    return results.get(what, {}).get(who, {}).get("value")


def ratios(tops, bottoms):
    return [a and b and a / b for a, b in zip(tops, bottoms, strict=True)]
