"""Which heads, layers and paths carry an effect."""
