"""How observations become the tokens of a model that does not read numbers."""
