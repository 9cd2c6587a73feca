"""Development scripts: documentation generators and the embedding model download."""
