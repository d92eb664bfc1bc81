"""Google Analytics 4's events, as BigQuery exports them to JSON Lines or Parquet."""

from nightmill.lib.ingest.infer.platforms.queries import Header, PlatformExport, all_of, first_of, select

EVENTS = """('view_item', 'select_item', 'add_to_wishlist', 'add_to_cart', 'remove_from_cart',
    'begin_checkout', 'purchase', 'refund')"""
"""`event_types` understands these. Lists and promotions were only shown, and a custom event's price is no sale."""
ITEM = "coalesce(nullif(item.item_id, '(not set)'), nullif(item.item_name, '(not set)'))"
ITEMS = """unnest(
    <items>::struct(item_id text, item_name text, item_category text, price double, quantity double)[]
  ) as t(item)"""
"""The cast supplies a field that is always null, which BigQuery leaves out of JSON."""
ONCE = """window same_order as (partition by <user_pseudo_id>, <ecommerce.transaction_id>)
qualify item_id is not null
  and (<event_name> <> 'purchase' or order_id is null
    -- a reloaded page sends its purchase again, and a refund without items is of the whole order
    or (<event_timestamp> = min(<event_timestamp>) filter (<event_name> = 'purchase') over same_order
      and not bool_or(<event_name> = 'refund' and item_id is null) over same_order))"""


def events(header: Header) -> PlatformExport | None:
    if not header.has("event_name", "event_timestamp", "user_pseudo_id", "items"):
        return None
    fill = header.fill
    chosen = fill(f"<event_name> in {EVENTS}")
    lines = select(
        {
            "user_id": first_of(fill("nullif(<user_id>, '(not set)')"), fill("<user_pseudo_id>")),
            "item_id": ITEM,
            "time": fill("<event_timestamp>"),
            "type": fill("<event_name>"),
            "quantity": "item.quantity",
            "price": "item.price",
            "order_id": fill("nullif(<ecommerce.transaction_id>, '(not set)')"),
            "country": fill("nullif(<geo.country>, '(not set)')"),
        },
        fill(f"from rows left join {ITEMS} on true"),
        f"where {chosen}",
        fill(ONCE, f"  and {ITEM} is not null"),
    )
    items = select(
        {
            "item_id": ITEM,
            "title": "nullif(item.item_name, '(not set)')",
            "categories": "[nullif(item.item_category, '(not set)')]",
        },
        fill(f"from rows, {ITEMS}"),
        all_of("where", [chosen, f"{ITEM} is not null"]),
    )
    return PlatformExport("Google Analytics 4's events", {"events": lines, "items": items})
