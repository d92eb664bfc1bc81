"""Google Analytics 4's events, as BigQuery exports them to JSON Lines or Parquet."""

from nightmill.lib.ingest.infer.platforms.queries import Header, PlatformExport, all_of, first_of, select

EVENTS = """('view_item', 'select_item', 'add_to_wishlist', 'add_to_cart', 'remove_from_cart',
    'begin_checkout', 'purchase', 'refund')"""
"""`event_types` understands these. Lists and promotions were only shown, and a custom event's price is no sale."""
ITEM = "coalesce(nullif(item.item_id, '(not set)'), nullif(item.item_name, '(not set)'))"
ORDER = "nullif(<ecommerce.transaction_id>, '(not set)')"
ONCE = f"""window same_order as (partition by <user_pseudo_id>, <ecommerce.transaction_id>)
qualify {ITEM} is not null
  and (<event_name> <> 'purchase' or {ORDER} is null
    -- a reloaded page sends its purchase again, and a refund without items is of the whole order
    or (<event_timestamp> = min(<event_timestamp>) filter (<event_name> = 'purchase') over same_order
      and not bool_or(<event_name> = 'refund' and {ITEM} is null) over same_order))"""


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
            "order_id": fill(ORDER),
            "country": fill("nullif(<geo.country>, '(not set)')"),
        },
        fill("from rows left join unnest(<items>) as t(item) on true"),
        f"where {chosen}",
        fill(ONCE, f"  and {ITEM} is not null"),
    )
    items = select(
        {
            "item_id": ITEM,
            "title": "nullif(item.item_name, '(not set)')",
            "categories": "[nullif(item.item_category, '(not set)')]",
        },
        fill("from rows, unnest(<items>) as t(item)"),
        all_of("where", [chosen, f"{ITEM} is not null"]),
    )
    return PlatformExport("Google Analytics 4's events", {"events": lines, "items": items})
