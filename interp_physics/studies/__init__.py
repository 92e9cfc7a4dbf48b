"""Whole experiments, and the runner that spreads them over workers."""
