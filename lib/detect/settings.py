"""An entry of the `detect` section."""

from nightmill.lib.config.section import Section


class DetectorSettings(Section):
    table: str
    """The lake table to score."""

    def tables(self) -> list[str]:
        """The lake tables that the detector reads."""
        return [self.table]
