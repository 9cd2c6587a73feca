"""Erases records and messages, together with everything that was derived from them."""
