"""Dense text representations: a local sentence-embedding model, and the quantized forms of its vectors."""
