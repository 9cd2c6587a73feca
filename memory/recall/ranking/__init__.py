"""Scores the passages of an index view against a query, and selects those to return.

`search` runs the stages in order: score fusion (`scorer`, from `signals` and `priors`), the relevance threshold
(`threshold`), and selection within the character budget (`packing`). Nothing here does I/O.
"""
