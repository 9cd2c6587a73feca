"""Text analysis with no model call: tokenization, normalization, date parsing, typo fixes and redaction."""
