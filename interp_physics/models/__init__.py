"""The hooked transformer, the graph network, the three injections, and checkpoints."""
