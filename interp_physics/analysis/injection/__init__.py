"""What a model does with its graph network."""
