"""An entry of `sources`."""

from nightmill.lib.config.section import Section


class Source(Section):
    table: str
    """The lake table that the files feed."""
    path: str
    """A file, folder or glob. A relative one starts at the config file."""
