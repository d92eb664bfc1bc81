"""The names that exports give to the input tables and their columns."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

USER = (
    "user|customer|cust|client|visitor|member|buyer|shopper|reviewer|rater|subscriber|viewer|listener|reader|player"
    "|person|account|kunden?|nutzer|benutzer|cliente|utilisateur|usuario|klant"
)
ITEM = (
    "item|product|prod|article|sku|stock|movie|film|book|song|track|video|game|show|recipe|course|listing|content"
    "|artist|business|artikel|produkt|produit|producto|articulo|prodotto"
)
ORDER = "order|invoice|transaction|basket|cart|receipt|purchase|bestell|bestellung|rechnungs?|commande|facture|pedido"
MACHINE = "host|machine|server|device|sensor|node|instance|pod|container|vm|asset|equipment|meter|station|service|unit"
KEY = "id|uuid|no|nr|num|number|nummer|numero|code|codigo|key|ref|reference"
ANY = r"(.+ )?"
"""Leading words, as in `shipping country`."""


def _key_of(things: str) -> str:
    return f"({things}) ?({KEY})|({KEY}) ?(de )?({things})"


SYNONYMS = {
    "user_id": (_key_of(USER), f"{USER}|uid", f"{ANY}({_key_of(USER)})", f"(({USER}) ?)?e ?mail|user ?name|login"),
    "item_id": (_key_of(ITEM), f"{ANY}(sku|asin|isbn|ean|upc|gtin|barcode)", f"{ITEM}|iid", f"{ANY}({_key_of(ITEM)})"),
    "rating": (f"{ANY}(rating|stars?|bewertung)", "(review )?score|overall|grade|vote|note|liked?|thumbs up"),
    "time": (
        "time|time ?stamp|date ?time|ts",
        f"({ORDER}|event|created|ordered|purchased|rated|review) ?(time|time ?stamp|date|date ?time|datum|at|on|ts)",
        "date|datum|zeit|zeitpunkt|fecha|day|when",
        r"(.+ )?(time|timestamp|datetime|date|ts|epoch)( .+)?|.+ (at|on)|.+(datum|date|time)",
    ),
    "type": ("(event|action|interaction|activity|behaviou?r)( ?(type|name|kind))?", "type|kind"),
    "quantity": (f"{ANY}(quantity|qty|menge|anzahl|quantite|cantidad)( ordered| sold)?", "units( sold)?|pieces|count"),
    "price": (
        "(unit|item) ?(price|cost)( .+)?|price( each| per unit)?|(einzel|stuck)?preis|(prix|precio)( unit.+)?",
        "(?!.*total)(.+ )?price( .+)?",
    ),
    "amount": (),
    "order_id": (_key_of(ORDER), ORDER),
    "country": (f"{ANY}(country|land|pays|pais)( ?(code|name|iso))?",),
    "event_id": ("event ?(id|uuid)",),
    "title": (f"(({ITEM}) ?)?(title|name|titel|titre|nom|nombre)", f"{ANY}(description|bezeichnung)"),
    "categories": (f"{ANY}(categor(y|ies|ie|ia)|kategorien?|genres?)( name)?", "tags|department|product type"),
    "available": ("(is )?(available|in ?stock|active)|availability|verfugbar|disponible",),
    "label": ("(is )?(label|anomaly|anomalous|outlier|fraud|fault|faulty|failure|attack)",),
    "entity": (f"({MACHINE}) ?({KEY}|name)?", f"{ANY}({MACHINE})( ({KEY}|name))?"),
    "own_id": (KEY,),
    "context": (_key_of(f"{MACHINE}|store|shop|warehouse|branch|category|campaign|payment|address|row|line"),),
    "remark": ("tag|comment",),
}
"""For each role, patterns over `words`, the surest first."""

FILE_NAMES = {"users": f"({USER})s?|people", "items": f"({ITEM})s?|catalog(ue)?|inventory"}
NORMAL_RUNNING = "reference|baseline|normal|healthy|train|training"


def words(name: str) -> str:
    """`CustomerID` is `customer id`, and `Quantité (kg)` is `quantite kg`."""
    bare = "".join(sign for sign in unicodedata.normalize("NFKD", name) if not unicodedata.combining(sign))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare))).lower()


def named(role: str, names: Iterable[str]) -> list[str]:
    """The names that could stand for `role`, the surest first."""
    spelled = {name: words(name) for name in names}
    patterns = (role.replace("_", " "), *SYNONYMS[role])
    return list(dict.fromkeys(name for sign in patterns for name in spelled if re.fullmatch(sign, spelled[name])))


def usual_names(names: Collection[str]) -> set[str]:
    """Those that could stand for any role."""
    return {name for role in SYNONYMS for name in named(role, names)}


def mentions(file: Path, pattern: str) -> bool:
    """Whether a word of the file's name, or its folder's whole name, fits."""
    return any(re.fullmatch(pattern, word) for word in (*words(file.name).split(), words(file.parent.name)))


def hinted_table(file: Path) -> str | None:
    places = (Path(file.name), file)
    return next((table for place in places for table, sign in FILE_NAMES.items() if mentions(place, sign)), None)
