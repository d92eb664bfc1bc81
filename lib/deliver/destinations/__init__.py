"""The built-in destinations of tables, one module each. Their clients are slow to import, so each is named as text."""

from nightmill.lib.deliver.payload import DestinationSpec

FOLDER = DestinationSpec(("",), f"{__name__}.folder:send")
S3 = DestinationSpec(("s3",), f"{__name__}.s3:send")
DATABASE = DestinationSpec(("postgresql", "postgres", "sqlite", "mysql", "mariadb"), f"{__name__}.database:send")
REDIS = DestinationSpec(("redis", "rediss"), f"{__name__}.redis:send", keyed=True)
