"""WooCommerce's orders from the REST API or the plug-in Advanced Order Export, and its own CSV export of products."""

from collections.abc import Sequence

from nightmill.lib.ingest.infer.platforms.queries import Header, PlatformExport, all_of, first_of, select

SOLD = (
    "not regexp_matches(lower({}),\n  '^(wc-)?(pending( payment)?|failed|cancelled|refunded|(checkout-)?draft|trash)$')"
)


def api_orders(header: Header) -> PlatformExport | None:
    if not header.has("id", "status", "date_created", "customer_id", "line_items"):
        return None
    fill = header.fill
    lines = fill("from rows, unnest(<line_items>) as t(line)")
    item = "-- a deleted product has the id 0\n  coalesce(nullif(line.product_id, '0'), line.name)"
    refunded = fill(
        "\n    -- less its share of partial refunds, which include tax\n"
        "    * greatest(0, 1 + coalesce(list_sum(json_extract_string(to_json(<refunds>), '$[*].total')::double[])\n"
        "      / nullif(<total>"
    )
    shipping = fill(" - <shipping_total>") + fill(" - <shipping_tax>")
    events = select(
        {
            "order_id": fill("<id>"),
            "user_id": first_of(fill("nullif(<customer_id>, '0')"), fill("<billing.email>")),
            "item_id": item,
            "time": fill("<date_created>"),
            "quantity": "line.quantity",
            "amount": "line.total" + (refunded and f"{refunded}{shipping}, 0), 0))"),
            "country": fill("<billing.country>"),
        },
        lines,
        fill(f"where {SOLD.format('<status>')}"),
    )
    items = select({"item_id": item, "title": "line.name"}, lines)
    return PlatformExport("WooCommerce's orders from the REST API", {"events": events, "items": items})


def order_export(header: Header) -> PlatformExport | None:
    """`Item Cost` is a unit's price after discounts."""
    quantity = "Quantity (- Refund)|Quantity"
    order = ("Order Number", "Order Status", "Order Date", "Email (Billing)")
    if not header.has(*order, "Item Name", "Item Cost", quantity):
        return None
    fill = header.fill
    item = fill("coalesce(nullif(<Product Id>::text, '0'), <Item Name>)", "<Item Name>")
    events = select(
        {
            "order_id": fill("<Order Number>"),
            "user_id": fill("any_value(<Email (Billing)>) over same_order"),
            "item_id": item,
            "time": fill("any_value(<Order Date>) over same_order"),
            "quantity": fill(f"<{quantity}>"),
            "price": fill("<Item Cost>"),
            "country": fill("any_value(<Country Code (Billing)>) over same_order"),
        },
        "from rows",
        fill("window same_order as (partition by <Order Number>)"),
        all_of(
            "qualify",
            [
                fill(SOLD.format("any_value(<Order Status>) over same_order")),
                fill(f"<{quantity}> > 0"),
            ],
        ),
    )
    items = select(
        {"item_id": item, "title": fill("<Item Name>"), "categories": fill("string_split(<Category>, ',')")},
        "from rows",
        fill("where <Item Name> is not null"),
    )
    return PlatformExport("WooCommerce's order export", {"events": events, "items": items})


def products(header: Header, others: Sequence[Header]) -> PlatformExport | None:
    """An order's product id is that of a variation's parent, but its name is the variation's, `Hoodie - Blue`."""
    if not header.has("ID", "Type", "Name", "Published", "Regular price", "Categories"):
        return None
    fill = header.fill
    by_name = any(order_export(other) and not other.has("Product Id") for other in others)
    categories = "<Categories>"
    if by_name:
        categories = "coalesce(<Categories>, any_value(<Categories>) over (partition by split_part(<Name>, ' - ', 1)))"
    items = select(
        {
            "item_id": fill("<Name>" if by_name else "<ID>"),
            "title": fill("<Name>"),
            "categories": fill(rf"regexp_split_to_array({categories}, ', | > ')"),
            "available": fill("<Published> = 1") + fill(" and try_cast(<In stock?> as double) is distinct from 0"),
            "price": first_of(fill("<Sale price>"), fill("<Regular price>")),
        },
        "from rows",
        fill("qualify <Type> not like '%variable%'" if by_name else "where <Type> not like '%variation%'"),
    )
    return PlatformExport("WooCommerce's product export", {"items": items})
