"""The `policy` section."""

from nightmill.lib.config.section import Section


class PolicySettings(Section):
    env: str = "LunarLander-v3"
    """The Gymnasium environment."""
