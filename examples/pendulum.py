"""Your own world: a damped pendulum, from its equation of motion to the explain page."""

import interp_physics as ip


class Pendulum(ip.System):
    name = "pendulum"
    coordinates = ("angle",)
    parameters = ("damping", "frequency")
    steps: int = 50
    dt: float = 0.2
    noise: float = 0.02

    def start(self, draw):
        hidden = {"damping": draw(0.02, 0.3), "frequency": draw(1, 2)}
        return {"angle": draw(-2, 2), "velocity_angle": draw(-1, 1), **hidden}

    def acceleration(self, q):
        return [-(q["frequency"] ** 2) * q["angle"].sin() - q["damping"] * q["velocity_angle"]]

    def derived(self, q):
        return {"energy": q["velocity_angle"] ** 2 / 2 + q["frequency"] ** 2 * (1 - q["angle"].cos())}


if __name__ == "__main__":
    model = ip.train("baseline", world=Pendulum(), recipe=ip.recipe("fast", steps=600)).model
    found = ip.explain(model, 1000, groups=("force_vector", "energy"))
    print(found.verdicts.to_string(index=False), f"\nOpen {found.page}")
