"""Balls that bounce in a box. Nothing is imported here, so a worker process needs no torch."""
