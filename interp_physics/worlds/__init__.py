"""Simulators with their true quantities, graphs and twins, and readers of real orbits."""
