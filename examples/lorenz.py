"""Lorenz's chaotic flow. Give it to any command as --world examples/lorenz.py:Lorenz."""

import interp_physics as ip


class Lorenz(ip.Flow):
    coordinates = ("x", "y", "z")
    dt: float = 0.02

    def start(self, draw):
        return {"x": draw(-15, 15), "y": draw(-20, 20), "z": draw(5, 40)}

    def velocity(self, q):
        x, y, z = (q[name] for name in self.coordinates)
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]
