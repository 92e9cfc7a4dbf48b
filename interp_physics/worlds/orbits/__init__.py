"""A planet about a sun, in closed form."""
