"""Redis connection settings."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class RedisConfig:
    url: str | None = field(repr=False)
    """The server or Cluster node to use. With None, a private server runs in `data_dir`."""
    data_dir: Path
    max_connections: int
    verify_tls: bool
