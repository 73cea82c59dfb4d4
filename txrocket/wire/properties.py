"""Message properties: `name 0x01 value`, joined by 0x02, with no escaping."""

from typing import Final

TAGS: Final = "TAGS"
KEYS: Final = "KEYS"
UNIQ_KEY: Final = "UNIQ_KEY"
WAIT: Final = "WAIT"
CLUSTER: Final = "CLUSTER"
DELAY: Final = "DELAY"
TRAN_MSG: Final = "TRAN_MSG"


def parse_properties(text: str) -> dict[str, str]:
    """A repeated name keeps its last value; an empty name or value is dropped, as in Java."""
    properties = {}
    for item in text.split("\x02"):
        name, _, value = item.partition("\x01")
        if value and name:
            properties[name] = value
    return properties


def format_properties(properties: dict[str, str]) -> str:
    return "\x02".join(map("\x01".join, properties.items()))


def lookup_keys(properties: dict[str, str]) -> list[str]:
    """The keys that a message can be looked up by: its unique key, then each of its own."""
    keys = [properties[UNIQ_KEY]] if UNIQ_KEY in properties else []
    if own_keys := properties.get(KEYS):
        keys += filter(None, own_keys.split(" ")) if " " in own_keys else (own_keys,)
    return keys
