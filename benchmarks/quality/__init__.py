"""What recall finds and what learning stores, measured on labelled data."""
