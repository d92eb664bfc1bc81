"""The names that exports give to tables and columns, and how a file's columns get the table's names."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from nightmill.lib.core import event_types
from nightmill.lib.core.masking import masked
from nightmill.lib.ingest.settings import Input, Source
from nightmill.lib.ingest.tables import BadFile, plain, schema_of

USER = (
    "user|customer|cust|client|visitor|member|buyer|shopper|reviewer|rater|subscriber|viewer|listener|reader|player"
    "|person|account|household|kunden?|nutzer|benutzer|cliente|utilisateur|usuario|klant"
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
FILE_NAMES = {"users": f"({USER})s?|people", "items": f"({ITEM})s?|catalog(ue)?|inventory"}
NORMAL_RUNNING = "reference|baseline|normal|healthy|train|training"
MAX_COLUMNS = 5000
NAMES_A_THING = re.compile(r"(?i:^id|[ _-]id)$|[a-z](Id|ID)$")
EMAIL = re.compile(r"\S+@\S+\.[^\W\d]+")
NO_NAME = re.compile(EMAIL.pattern + r"|\d{1,4}([-/.])\d\d?\1\d{1,4}\b.*")
"""An e-mail address or a date."""
ROW_INDEX = re.compile(r"|unnamed:_\d+|index_level_\d+")


def _key_of(things: str) -> str:
    return f"({things}) ?({KEY})|({KEY}) ?(de )?({things})"


SYNONYMS = {
    "user_id": (
        "(customer|client) ?id",
        _key_of(USER),
        f"{USER}|uid",
        f"(?!.*(sales|contact) ){ANY}({_key_of(USER)})|({USER}) unique id",
        f"(({USER}|billing) ?)?e ?mail( address)?|user ?name|login",
        "(customer|client|buyer) ?name",
    ),
    "item_id": (
        "product ?id",
        _key_of(ITEM),
        f"{ANY}(sku|asin|isbn|ean|upc|gtin|barcode)",
        f"{ITEM}|iid",
        f"(?!({ORDER}|line|parent|quote) item ){ANY}({_key_of(ITEM)})",
    ),
    "rating": (f"{ANY}(rating|stars?|bewertung)", "(review )?score|overall|grade|vote|note|liked?|thumbs up"),
    "time": (
        "time|time ?stamp|date ?time|ts",
        f"({ORDER}|event|created|ordered|purchased|rated|review) ?(time|time ?stamp|date|date ?time|datum|at|on|ts)",
        "date|datum|zeit|zeitpunkt|fecha|day|when",
        r"(.+ )?(time|timestamp|datetime|date|ts|epoch)( .+)?|.+ (at|on)|.+(datum|date|time)",
    ),
    "type": ("(event|action|interaction|activity|behaviou?r)( ?(type|name|kind))?", "type|kind"),
    "quantity": (
        f"({ORDER}|{ANY})(quantity|qty|menge|anzahl|quantite|cantidad)( ?(ordered|sold|purchased))?",
        "units( sold)?|pieces|count",
    ),
    "price": (
        "(unit|item) ?price( .+)?|price( ?each| per unit)?|(einzel|stuck)?preis|(prix|precio)( unit.+)?",
        "(?!.*total)(.+ )?price( .+)?",
    ),
    "amount": (
        f"{ANY}net ?(sales|amount|total|revenue|value|price)( .+)?|discounted ?(total|amount)",
        "(line|row|item|extended) ?(item )?(total|amount|value)( price| amount)?|ext(ended)? ?price",
        "(sales?|revenue|turnover|umsatz|spend) ?(value|amount)?",
        f"{ANY}((sub ?)?total|amount|sales|revenue|betrag|gesamtpreis|summe|montant|importe)( .+)?|total ?price",
    ),
    "discount": (
        f"{ANY}(discounts?|disc|rabatt|remise|descuento)( ?(amount|value|total|rate|pct|percent(age)?|applied))?",
    ),
    "order_id": (_key_of(ORDER), ORDER, f"(sales?|beleg) ?({KEY})|sales ?({_key_of(ORDER)})", f".+ order ({KEY})"),
    "country": (f"{ANY}(country|land|pays|pais)( ?(code|name|iso))?",),
    "event_id": ("event ?(id|uuid)",),
    "title": (f"(({ITEM}) ?)?(title|name|titel|titre|nom|nombre)", f"{ANY}(description|bezeichnung)"),
    "categories": (
        f"{ANY}(categor(y|ies|ie|ia)|kategorien?|genres?)( name)?",
        "tags|department|product ?(type|line|group)",
    ),
    "available": ("(is )?(available|in ?stock|active)|availability|verfugbar|disponible",),
    "label": ("(is )?(label|anomaly|anomalous|outlier|fraud|fault|faulty|failure|attack)",),
    "fraud": (
        f"(?!.*(flagged|predicted|suspected)){ANY}(is ?)?(fraud(ulent)?|charge ?back|disputed)( (flag|label|bool))?",
        "label",
    ),
    "payer": (
        "((card|pan|cc|payer|account) ?)?(token|fingerprint)|(card|pan|cc|payer|account) ?hash|hashed (card|pan)",
        _key_of("card ?holder|card|cc|payer|sender|wallet"),
        "card ?holder|card|pan|payer|sender|name orig",
    ),
    "payee": tuple(
        f"({things})( ?({KEY}|name))?"
        for things in ("merchant|payee|recipient|receiver|beneficiary", "terminal|pos|atm")
    ),
    "paid": ("((transaction|trans|tx|txn|payment) ?)?(amount|amt|value)",),
    "entity": (f"({MACHINE}) ?({KEY}|name)?", f"{ANY}({MACHINE})( ({KEY}|name))?"),
    "own_id": (KEY,),
    "context": (
        _key_of(f"{MACHINE}|store|shop|warehouse|branch|category|campaign|payment|address|row|line"),
        _key_of("employee|staff|cashier|sales ?(person|rep)|seller|supplier|vendor|shipper|territory|region"),
    ),
    "remark": ("tag|comment",),
}
"""For each role, patterns over `words`, the surest first."""


def words(name: str) -> str:
    """`CustomerID` is `customer id`, and `Quantité (kg)` is `quantite kg`."""
    bare = "".join(sign for sign in unicodedata.normalize("NFKD", name) if not unicodedata.combining(sign))
    return event_types.words(bare)


def name_rank(role: str, name: str) -> float:
    """0 for the role's own name, more for a less sure one, and infinity for a name that cannot stand for `role`."""
    spelled, patterns = words(name), (role.replace("_", " "), *SYNONYMS[role])
    return next((rank for rank, sign in enumerate(patterns) if re.fullmatch(sign, spelled)), math.inf)


def named(role: str, names: Iterable[str]) -> list[str]:
    """The names that could stand for `role`, the surest first."""
    ranks = {name: name_rank(role, name) for name in names}
    return sorted((name for name, rank in ranks.items() if rank < math.inf), key=ranks.__getitem__)


def usual_names(names: Collection[str]) -> set[str]:
    """Those that could stand for any role."""
    return {name for role in SYNONYMS for name in named(role, names)}


def hidden_name(name: str) -> str:
    """Stands in a header for a name that may be a value. `map_columns` still finds it, once `columns` asks for it."""
    return f"key_{hashlib.sha256(plain(name).encode(errors='replace')).hexdigest()[:8]}"


def names_an_id(feature: str, ids: Collection[str]) -> bool:
    return plain(feature) in map(plain, ids) or bool(NAMES_A_THING.search(feature))


def known_names(source: Source) -> set[str]:
    left_out = (plain(column) for column, own in source.columns.items() if own is None)
    used = source.usage.names if isinstance(source, Input) else ()
    return {*schema_of(source.table).columns, *_own_names(source), *left_out, *used}


def keeps_other(column: str, source: Source) -> bool:
    """Whether the table keeps a file's column that is none of its own."""
    return source.usage.keeps(column) if isinstance(source, Input) else schema_of(source.table).features


def _own_names(source: Source) -> set[str]:
    return {plain(name) for column in source.columns for name in source.own_names(column) if name is not None}


def map_columns(header: Sequence[str], source: Source) -> dict[str, int]:
    """The table's name for each column that is kept, with its place in `header`."""
    if len(header) > MAX_COLUMNS:
        raise BadFile(f"it has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}")
    schema = schema_of(source.table)
    places: dict[str, list[int]] = {}
    hidden = {hidden_name(name): name for name in known_names(source)}
    for place, name in enumerate(header):
        places.setdefault(hidden.get(name) or plain(name), []).append(place)

    def find(name: str) -> int:
        found = places[plain(name)]
        if len(found) > 1:
            raise BadFile(f"it has {len(found)} columns called {_shown(header, source)[found[0]]}; rename all but one")
        return found[0]

    mapped, given = {}, _own_names(source)
    for column in source.columns:
        if not (own := [name for name in source.own_names(column) if name is not None]):
            continue
        # The table's own name does too, unless `columns` gives that to another column.
        if found := [name for name in (own if plain(column) in given else [*own, column]) if plain(name) in places]:
            mapped[plain(column) if plain(column) in schema.columns else column] = find(found[0])
        elif None not in source.own_names(column):
            absent = "" if column in schema.required else ", or null if a file may lack the column"
            raise BadFile(
                f"it has no column {' or '.join(map(repr, own))}, which `columns` gives for {column}; it has "
                f"{_listed(header, source)}. Map one with `{column}: [{', '.join(own)}, ...]`, adding this file's "
                f"name for it{absent}"
            )
    used = {*map(plain, source.columns), *given}
    for name, (place, *_) in places.items():
        if name not in used and (
            name in schema.columns or (keeps_other(name, source) and not ROW_INDEX.fullmatch(name))
        ):
            mapped[name if name in schema.columns else header[place].strip().lstrip("_")] = find(header[place])
    if isinstance(source, Input):
        mapped = {source.usage.stored_name(name): at for name, at in mapped.items() if source.usage.keeps(name)}
        if not mapped:
            raise BadFile(f"it has none of the columns that the query uses; it has {_listed(header, source)}")
    if missing := [column for column in schema.required if column not in mapped]:
        raise BadFile(
            f"it has no column for {', '.join(missing)}; it has {_listed(header, source)}. "
            f"Map one with `columns: {{{missing[0]}: ...}}`, or give `header` if the file has no header line"
        )
    if personal := [column for column in mapped if EMAIL.fullmatch(column)]:
        raise BadFile(
            f"the name of its column '{masked(personal[0])}' holds an e-mail address, which `forget` could not erase. "
            "Export such values as rows, or leave out the key that holds them with `columns: {KEY: null}`"
        )
    return mapped


def _listed(header: Sequence[str], source: Source) -> str:
    return ", ".join(_shown(header[:20], source)) + (" and more" if len(header) > 20 else "")


def _shown(header: Sequence[str], source: Source) -> list[str]:
    """The line may be a row. It counts as a header if most of its names are usual ones, and none like a value."""
    names, known = [name.strip()[:40] for name in header], known_names(source)
    own, usual = {name for name in names if plain(name) in known}, usual_names(names)
    like_a_row = any(NO_NAME.fullmatch(name) or re.fullmatch(r"[\W\d]*\d\W*", name) for name in names)
    headed = source.header or (len(own | usual) > max(1, len(names) / 2) and not like_a_row)
    clear = names if headed else {*own, *filter(str.isalpha, usual)}
    return [repr(name if name in clear else masked(name)) for name in names]


def mentions(file: Path, pattern: str) -> bool:
    """Whether a word of the file's name, or its folder's whole name, fits."""
    return any(re.fullmatch(pattern, word) for word in (*words(file.name).split(), words(file.parent.name)))


def hinted_table(file: Path) -> str | None:
    places = (Path(file.name), file)
    return next((table for place in places for table, sign in FILE_NAMES.items() if mentions(place, sign)), None)
