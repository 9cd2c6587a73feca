"""Migrates the data in Redis from storage format 1 to format 2. Import it only if a migration is pending."""

from bot.migration.runner import migrate_storage

__all__ = ["migrate_storage"]
