"""What happens to a prediction when activations are changed."""
