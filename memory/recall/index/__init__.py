"""The search index: an inverted index and a flat vector index over passages, stored in Redis and cached in process.

A record is stored as one binary entry (`entry`). Entries are parsed into immutable segments (`segment`), an owner's
segments form a snapshot (`snapshot`, `cache`), and a query reads snapshots through an audience filter (`view`).
"""
