"""A planet on a tilted orbit. Give it to any command as --world examples/orbit_3d.py:Orbit."""

import interp_physics as ip


class Orbit(ip.System):
    coordinates = ("x", "y", "z")

    def start(self, draw):
        place = {"x": draw(1, 1.4), "y": draw(-0.3, 0.3), "z": draw(-0.3, 0.3)}
        return place | {"velocity_x": draw(-0.2, 0.2), "velocity_y": draw(0.7, 0.9), "velocity_z": draw(-0.5, 0.5)}

    def acceleration(self, q):
        cubed_distance = (q["x"] ** 2 + q["y"] ** 2 + q["z"] ** 2) ** 1.5
        return [-q[name] / cubed_distance for name in self.coordinates]
