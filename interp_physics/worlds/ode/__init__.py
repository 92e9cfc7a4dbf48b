"""Worlds that are written as an equation of motion, and their integrator."""
