"""The documented export layouts of shop platforms, each with the queries that `init` writes for it."""

from collections.abc import Sequence

from nightmill.lib.ingest.infer.platforms import ga4, shopify, woocommerce
from nightmill.lib.ingest.infer.platforms.queries import Header, PlatformExport

__all__ = ["PlatformExport", "platform_sources"]


def platform_sources(header: Sequence[str], others: Sequence[Sequence[str]] = ()) -> PlatformExport | None:
    """`others` are the headers of the shop's other exports, whose ids a catalogue has to match."""
    own = Header(header)
    return (
        shopify.orders(own)
        or shopify.products(own)
        or shopify.customers(own)
        or woocommerce.api_orders(own)
        or woocommerce.order_export(own)
        or woocommerce.products(own, [Header(other) for other in others])
        or ga4.events(own)
    )
