"""Sparse dictionaries, and what single features and neurons respond to."""
