"""Whether a model goes by a law, and by which, from its predictions alone."""
