"""Shopify's CSV exports of orders, products and customers.

An order line carries no product id, and its SKU is optional and may be added later. So an item's id is the line's
name, `Title - Option / Option`, which the products export can spell too. A customer's id is the e-mail address.
"""

from nightmill.lib.ingest.infer.platforms.queries import Header, PlatformExport, all_of, first_of, select

HANDLE = "Handle|URL handle"
SOLD = (
    "bool_or(lower(<Financial Status>) in ('refunded', 'voided', 'expired')) over same_order is not true",
    "count(<Cancelled at>) over same_order = 0",
    "bool_or(<Payment Method> ilike '%bogus gateway%') over same_order is not true  -- the gateway for tests",
    "bool_or(regexp_matches(lower(<Tags>::text), '(^|, *)test( order)?(,|$)')) over same_order is not true",
)


def orders(header: Header) -> PlatformExport | None:
    if not header.has("Name", "Email", "Created at", "Lineitem name", "Lineitem quantity", "Lineitem price"):
        return None
    fill = header.fill
    events = select(
        {
            "order_id": fill("<Name>"),
            "user_id": fill("any_value(<Email>) over same_order"),
            "item_id": fill("<Lineitem name>"),
            "time": fill("any_value(<Created at>) over same_order"),
            "country": fill("any_value(<Billing Country|Shipping Country>) over same_order"),
            "quantity": fill("<Lineitem quantity>"),
            "amount": _amount(header),
        },
        "from rows",
        fill("window same_order as (partition by <Name>)  -- an order's own cells stand on its first line alone"),
        all_of("qualify", map(fill, SOLD)),
    )
    items = select({"item_id": fill("<Lineitem name>"), "title": fill("<Lineitem name>")}, "from rows")
    return PlatformExport("Shopify's order export", {"events": events, "items": items})


def _amount(header: Header) -> str:
    """`Subtotal` is after all discounts, and before shipping and added tax. `Refunded Amount` includes that tax."""
    fill = header.fill
    gross = fill("<Lineitem quantity> * <Lineitem price>")
    line = gross + fill(" - coalesce(<Lineitem discount>, 0)")
    paid = fill(
        "any_value(<Subtotal>) over same_order",
        f"sum({gross}) over same_order - coalesce(any_value(<Discount Amount>) over same_order, 0)",
        f"sum({line}) over same_order",
    )
    untaxed = fill("\n        * coalesce((<Subtotal> + <Shipping>) / nullif(<Total>, 0), 1)")
    refund = fill(f"\n      - coalesce(any_value(<Refunded Amount>{untaxed}) over same_order, 0)")
    return f"""-- the line's share of what is left of the order after discounts and refunds
  round(({line})
    / greatest(sum({line}) over same_order, 0.01)
    * greatest(0, {paid}{refund}), 4)"""


def products(header: Header) -> PlatformExport | None:
    if not header.has(HANDLE, "Title", "Option1 Value"):
        return None
    fill = header.fill
    options = [fill("nullif(<Option1 Value>::text, 'Default Title')"), fill("<Option2 Value>"), fill("<Option3 Value>")]
    name = (
        fill(f"concat_ws(' - ', coalesce(any_value(<Title>) over same_product, <{HANDLE}>),\n")
        + f"    nullif(concat_ws(' / ', {', '.join(filter(None, options))}), ''))"
    )
    category = first_of(fill("<Type>"), fill("string_split(<Product Category>, ' > ')[-1]"))
    on_sale = [
        fill("coalesce(any_value(lower(<Status>)) over same_product = 'active', true)"),
        fill(
            "(<Variant Inventory Tracker|Inventory tracker> is null"
            " or <Variant Inventory Qty|Inventory quantity> > 0\n      or lower("
            "<Variant Inventory Policy|Continue selling when out of stock>::text) = 'continue') is not false"
        ),
    ]
    items = select(
        {
            "item_id": f"-- the name that order lines have\n  {name}",
            "title": name,
            "categories": category and f"[any_value({category}) over same_product]",
            "available": "\n    and ".join(filter(None, on_sale)),
            "vendor": fill("any_value(<Vendor>) over same_product"),
            "price": fill("<Variant Price|Price>"),
        },
        "from rows",
        fill(f"window same_product as (partition by <{HANDLE}>)"),
        fill("qualify <Title> is not null or <Option1 Value> is not null  -- other rows only add pictures"),
    )
    return PlatformExport("Shopify's product export", {"items": items})


def customers(header: Header) -> PlatformExport | None:
    marketing = "Accepts Email Marketing|Accepts Marketing"
    if not header.has("Email", "First Name", marketing, "Total Orders|Tax Exempt"):
        return None
    fill = header.fill
    users = select(
        {
            "user_id": fill("<Email>"),
            "country": fill("<Default Address Country Code|Country Code>"),
            "accepts_marketing": fill(f"<{marketing}>"),
        },
        "from rows",
        fill("where <Email> is not null  -- orders name their customer by this alone"),
    )
    return PlatformExport("Shopify's customer export", {"users": users})
