"""Any model by its name: a shipped one, a checkpoint folder, or a pretrained one."""

from pathlib import Path

import torch

from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.adapters.pretrained import load_pretrained
from interp_physics.models.model import Model
from interp_physics.worlds import user_files
from interp_physics.worlds.base import World

PRETRAINED = "hf:"


def load(
    name: str | Path,
    device: str | torch.device = "cpu",
    *,
    world: World | str | None = None,
    window: int | None = None,
    digits: int | None = None,
    reach: float | None = None,
) -> Model:
    """Load a shipped model by name, or a checkpoint folder. A `world` takes the place of the one that it trained in.

    A checkpoint of your own world holds no code, so give `world="file.py:Class"` unless the class is defined already.
    The model then gets the options that it trained with, and is refused if the equation has changed since.

    "hf:NAME" is a Chronos forecaster or a causal language model, from the Hugging Face hub or a folder. It needs a
    `world`, and reads `window` steps. A language model reads each number as so many `digits`, which cover `reach`
    spreads on each side of the world's centre.

    >>> import interp_physics as ip
    >>> ip.load("baseline").window
    99
    """
    given = {"window": window, "digits": digits, "reach": reach}
    options = {option: value for option, value in given.items() if value is not None}
    if isinstance(name, str) and name.startswith(PRETRAINED):
        target = checkpoint.resolve_device(device)
        if isinstance(world, str):
            world = user_files.world(world)
        return load_pretrained(name.removeprefix(PRETRAINED), world, **options).to(target)
    for option in options:
        raise InputError(f"`{option}=` is for pretrained models, whose names start with {PRETRAINED!r}.")
    return checkpoint.load(name, device, world=world)
