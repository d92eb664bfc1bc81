"""Whether an item is on sale, in the words of shops' catalogues. An unknown word takes it off sale."""

import duckdb

from nightmill.lib.ingest.staging import Batch

YES = ("true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "ja", "vrai", "oui")
NO = ("false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "nein", "faux", "non")
ON_SALE = (
    "available|instock|stocked|active|enabled|published|publish|live|listed|visible|online|on|onsale|forsale|ok|x|j|si"
    "|low|lowstock|limited|limitedstock|limitedavailability|onlineonly|preorder|presale|backorder|onbackorder"
    "|verfugbar|lieferbar|auflager|vorratig|aktiv|disponible|disponibile|enstock|actif|activo|opvoorraad"
)
OFF_SALE = (
    f"(not|un|in|non|nicht|no|nolonger|currentlyun|temporarilyun)({ON_SALE}|stock)|(temporarily)?outofstock|oos|out"
    "|soldout|sold|discontinued|archived|disabled|deleted|removed|retired|withdrawn|delisted|obsolete|expired|eol"
    "|endoflife|draft|hidden|private|offline|off|paused|comingsoon|ausverkauft|vergriffen|epuise|agotado|esaurito"
)


def define_availability(db: duckdb.DuckDBPyConnection) -> None:
    """`on_sale` is null for an unknown word. A number is the stock, as is the 3 of `only 3 left`."""
    db.execute(rf"""
        create macro stock_word(text) as
            regexp_replace(lower(strip_accents(text)), '^https?://schema.org/|[\s_.!-]', '', 'g');
        create macro on_sale(text) as case
            when lower(text) in {YES} then true
            when lower(text) in {NO} then false
            when regexp_full_match(stock_word(text), '{ON_SALE}') then true
            when regexp_full_match(stock_word(text), '{OFF_SALE}') then false
            else read_number(regexp_replace(
                lower(text), '^(only |>=? ?|in stock\W*)|(\+|\)| ?(left|available|in stock|pcs|units))+$', '', 'g'
            ), false) > 0
        end;
    """)


def unknown_words(db: duckdb.DuckDBPyConnection, batch: Batch) -> list[tuple[int, int, int, int]]:
    """For each file that has any: its number, its rows, those with an unknown word, and the line of the first."""
    return db.execute(f"""
        select _delivery, sum(n), sum(n) filter (unknown), min(line) filter (unknown)
        from (
            select
                _delivery, available::varchar as text, count(*) as n, min(_line) as line,
                on_sale(text) is null and not is_blank(text) as unknown
            from {batch.table} group by _delivery, text
        )
        group by _delivery having bool_or(unknown) order by _delivery
    """).fetchall()
