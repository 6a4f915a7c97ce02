"""Seeded damage to text and to JSON data. `pick` is a random.Random."""

import copy
import re

ODD = [
    *"\"'`$(){}[]\\;&|<>#=:,.-@*~% \t\n\r\0",
    "$((",
    "${",
    "-1",
    "0",
    "9" * 30,
    "9" * 5000,
    "\u00b2",
    "\ue000",
    "::1",
]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    10**400,
    float("nan"),
    float("inf"),
    "",
    "x",
    "\x1b[2J\udc80",
    [],
    {},
    [[]],
]


def damaged(text, pick):
    parts = re.findall(r"\w+|\W", text) or [""]
    for _ in range(pick.randint(1, 3)):
        at = pick.randrange(len(parts))
        parts[at : at + pick.randint(0, 2)] = [pick.choice([pick.choice(ODD), pick.choice(parts), ""])]
    return "".join(parts)


def _places(data):
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from _places(data[key])


def damaged_data(data, pick):
    """A copy with one value taken out or changed. Most changes keep its type, and so get past a check of types."""
    data = copy.deepcopy(data)
    holder, key = pick.choice(list(_places(data)))
    old, chance = holder[key], pick.random()
    alike = [value for value in ODD_VALUES if type(value) is type(old) or {type(value), type(old)} == {int, float}]
    if chance < 0.15:
        del holder[key]
    elif chance < 0.6 and isinstance(old, str):
        holder[key] = damaged(old, pick)
    else:
        holder[key] = copy.deepcopy(pick.choice(alike if chance < 0.85 else ODD_VALUES))
    return data
