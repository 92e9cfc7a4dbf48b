"""The models that are built from a config: the transformer with its GNN, and recurrent ones."""
