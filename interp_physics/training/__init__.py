"""Recipes, pre-training of the graph network, and the one training loop."""
