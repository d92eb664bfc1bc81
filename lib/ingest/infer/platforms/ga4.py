"""Google Analytics 4's events, as BigQuery exports them to JSON Lines or Parquet."""

from nightmill.lib.ingest.infer.platforms.queries import Header, PlatformExport, all_of, first_of, select

EVENTS = """('view_item', 'select_item', 'add_to_wishlist', 'add_to_cart', 'remove_from_cart',
    'begin_checkout', 'purchase', 'refund')"""
"""`event_types` understands these. Lists and promotions were only shown, and a custom event's price is no sale."""
ITEM = "coalesce(nullif(item.item_id, '(not set)'), nullif(item.item_name, '(not set)'))"


def events(header: Header) -> PlatformExport | None:
    if not header.has("event_name", "event_timestamp", "user_pseudo_id", "items"):
        return None
    fill = header.fill
    lines = fill("from rows, unnest(<items>) as t(item)")
    chosen = all_of("where", [fill(f"<event_name> in {EVENTS}"), f"{ITEM} is not null"])
    rows = select(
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
        lines,
        chosen,
    )
    items = select(
        {
            "item_id": ITEM,
            "title": "nullif(item.item_name, '(not set)')",
            "categories": "[nullif(item.item_category, '(not set)')]",
        },
        lines,
        chosen,
    )
    return PlatformExport("Google Analytics 4's events", {"events": rows, "items": items})
