"""Users' arrays, tables and ephemerides, read into trajectories."""
