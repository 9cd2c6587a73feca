"""Reminders: their recurrence rules, storage and delivery."""
