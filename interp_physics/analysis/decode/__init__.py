"""What can be read out of a model's activations."""
