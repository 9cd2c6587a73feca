"""Hybrid retrieval over an owner's records, with no call to a language model. Start reading at `retriever.py`.

Each record is split into passages and indexed when it is written (`index`). A query scores the passages that its
audience may see by BM25, dense similarity and late interaction, adds priors, drops irrelevant results, and fills a
character budget (`ranking`). A small local model supplies the vectors (`embedding`); without it, recall is lexical.

Docstrings give an array's shape in parentheses: `(passages, dimensions)` has a row for each passage and a column for
each embedding dimension.
"""
