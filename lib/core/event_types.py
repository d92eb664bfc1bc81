"""What an event's `type` says: whether it brings money, takes it back or only looks."""

import re
from collections.abc import Iterable
from enum import StrEnum

from nightmill.lib.core import sql


class Kind(StrEnum):
    PURCHASE = "purchase"
    RETURN = "return"
    RETURNED = "returned"
    """A return in the past tense, which may also be the status of an order."""
    CANCELLATION = "cancellation"
    ADJUSTMENT = "adjustment"
    """A discount, or a line of no units. No type says so: only a line's numbers do."""
    REACTION = "reaction"
    CART = "cart"
    VIEW = "view"
    PASS = "pass"
    """The user was shown the item, or put it back, or failed to pay."""
    OTHER = "other"


GOES_BACK = (Kind.RETURN, Kind.RETURNED, Kind.CANCELLATION)
LOOKS = (Kind.CART, Kind.VIEW, Kind.PASS)
MONEYLESS = (Kind.REACTION, *LOOKS)

# Searched for in a type's `words`. The first that is found decides.
_PATTERNS = (
    (Kind.OTHER, r"\b(not?|non|un) ?(return|refund|cancel)|(return|refund)able|pay ?per ?view|click ?(and ?)?collect"),
    (Kind.PASS, r"(remov|delet).*(cart|basket|wish)|(cart|basket|wish).*(remov|delet)|impression|abandon"),
    (Kind.PASS, r"\b(dislike|skip)|fail(ed|ure)|declined|rejected|denied|(return|refund|cancel)\w* ?request"),
    (Kind.PASS, r"\b(un ?paid|expired|draft|quote)\b|(subscription|plan|trial) ?cancel|cancel\w* ?(subscription|plan)"),
    (Kind.VIEW, r"(?<!\bre)view|\b(visit|select ?item)"),
    (Kind.CANCELLATION, r"cancel|\bvoid|storn"),
    (Kind.RETURNED, r"returned|refunded"),
    (
        Kind.RETURN,
        r"return(?!ing)|refund|charged? ?back|\brevers(al|ed)|credit ?(note|memo)|retour|gutschrift|\bavoir\b",
    ),
    (Kind.PURCHASE, r"purchase|bought|^(buy|order(ed)?|sale|transaction)$|order ?(placed|completed)"),
    (Kind.CART, r"cart|basket|wish|\bbag\b|\bfav|^saved?\b|add ?(payment|shipping) ?info|product ?added"),
    (Kind.CART, r"(begin|start|initiate)\w* ?checkout|checkout ?(start|step|progress)"),
    (Kind.VIEW, r"click|search|brows"),
    (Kind.REACTION, r"\b(liked?|shared?|rated?|rating|review(ed)?|comment(ed)?|follow(ed)?)$"),
)
_STEP = re.compile(
    r"\b(pending|processing|confirmed|approved|authori[sz]ed|captured|paid|payment|invoiced|picked|packed"
    r"|shipped|shipment|dispatched|transit|delivered|delivery|fulfill?ed|completed?)\b"
)


def is_step(text: str) -> bool:
    """Whether a type of the kind `OTHER` names a stage that an order passes through."""
    return bool(_STEP.search(words(text)))


def words(text: str) -> str:
    """`Add To Cart`, `add-to-cart` and `addToCart` are all `add to cart`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))).lower()


def spelling(text: str) -> str:
    """The same for types that differ only in case, spaces and punctuation."""
    return words(text).replace(" ", "")


def kinds_of(types: Iterable[str]) -> dict[str, Kind]:
    """For all the types of one log. A bare `checkout` is the sale, unless the log has a type for purchases."""
    kinds = {text: _kind(words(text)) for text in types}
    if Kind.PURCHASE in kinds.values():
        kinds |= {text: Kind.CART for text in kinds if spelling(text) == "checkout"}
    return kinds


def kinds_in(db: sql.Connection, events: str) -> dict[str, Kind]:
    """`kinds_of` the types in the query `events`."""
    return kinds_of(sorted(sql.column(db, f"select distinct type from ({events}) where type is not null")))


def _kind(text: str) -> Kind:
    return next((kind for kind, pattern in _PATTERNS if re.search(pattern, text)), Kind.OTHER)
