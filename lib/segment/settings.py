"""The `segment` section."""

from collections.abc import Collection

from nightmill.lib.config.section import Section


class SegmentSettings(Section):
    def tables(self, configured: Collection[str]) -> list[str]:
        """The lake tables that the flow reads, given those that `sources` feed."""
        return [table for table in ("events", "ratings", "users") if table in configured]
