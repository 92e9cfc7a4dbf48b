"""A charge in a magnetic field of hidden strength. Give it to any command as --world examples/charge.py:Charge."""

import interp_physics as ip


class Charge(ip.System):
    coordinates = ("x", "y")
    parameters = ("field",)
    steps: int = 50

    def start(self, draw):
        return {name: draw(-1, 1) for name in ("x", "y", "velocity_x", "velocity_y")} | {"field": draw(1, 3)}

    def acceleration(self, q):
        return [q["field"] * q["velocity_y"], -q["field"] * q["velocity_x"]]
