"""Names, addresses, e-mail addresses and phone numbers, which `init` keeps out of the lake."""

import re
from collections.abc import Collection, Mapping

from nightmill.lib.ingest.formats.column_names import EMAIL, words
from nightmill.lib.ingest.infer.sample import MOST, Values

CONTACT = (
    r"e ?mail|phone( ?(no|number|\d))?$|telefon|\b(tel|fax|mobile|contact)\b"
    r"|address|adresse|street|stra(ss|ß)e|post ?(al|code)|\b(zip|plz)"
)
PERSON = (
    r"name\b|phone|password|\b(nom|prenom|nombre|apellido|company|firma|city|town|ort|ip|iban|ssn|lat|lng|lon"
    r"|latitude|longitude|login|passport|notes?|photo|picture|token|salt|hash)\b|(card|account|tax|vat) ?(number|no|id)"
    r"|\b(dob|cell|religion|ethnicity|last ?4)\b|^(first|last|middle|given|family)$|birth ?(day|date)|of birth|geburts"
)


def personal_columns(table: str, columns: Mapping[str, Values], used: Collection[str]) -> list[str]:
    """Of `users` or `items`. Text that differs for each user is personal under any name."""

    def personal(name: str, values: Values) -> bool:
        if values.binary:
            return False
        if re.search(CONTACT, words(name)) or values.share(f"^{EMAIL.pattern}$") > 1 - MOST:
            return True
        unique = values.distinct >= max(10, MOST * len(values.filled)) and not (values.numeric or values.dated)
        return table == "users" and bool(re.search(PERSON, words(name)) or unique)

    return [name for name, values in columns.items() if name not in used and personal(name, values)]
