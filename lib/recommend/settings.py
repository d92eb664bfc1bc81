"""The `recommend` section."""

from nightmill.lib.config.section import Section

LIST_RULES = {"n", "blocked", "max_per_category"}


class RecommendSettings(Section):
    n: int = 20
