"""Checkpoints: `model.safetensors` beside `config.json`. Nothing is ever unpickled."""

import json
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from interp_physics import files
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.migration import FORMAT_VERSION, migrated
from interp_physics.models.model import Model
from interp_physics.models.native.build import build_model
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.gnn import build_gnn
from interp_physics.models.native.network import Network
from interp_physics.worlds import behaviour, user_files
from interp_physics.worlds.base import World
from interp_physics.worlds.registry import stored_world

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
TRAINED_ON = "trained_on.safetensors"
PLAN = "training.json"
SNAPSHOTS = "snapshots"

# A wheel carries the checkpoints inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parents[1]
SHIPPED = (_PACKAGE if (_PACKAGE / "checkpoints").is_dir() else _PACKAGE.parent) / "checkpoints"


def shipped_names() -> list[str]:
    folders = [path.parent.relative_to(SHIPPED) for path in SHIPPED.rglob(CONFIG)]
    return sorted(folder.as_posix() for folder in folders if SNAPSHOTS not in folder.parts)


def resolve_device(device: str | torch.device, here: bool = True) -> torch.device:
    """`auto` is CUDA where there is one. A device that is not `here` need not exist on this machine."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise InputError(f"Unknown device {device!r}. Choose from: auto, cpu, cuda, cuda:N.")
    if here and kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"Device {device!r} is not available: {torch.cuda.device_count()} CUDA devices found.")
    return torch.device(device)


def storable(model: Model) -> Network:
    if not isinstance(model, Network):
        raise Unsupported("Only a model built from a config can be stored. Save a wrapped module's own state_dict().")
    return model


def describe(model: Model) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        **storable(model).describe(),
        "built_in_world": model.world.is_built_in(),
        "behaviour": behaviour.record(model.world),
    }


def write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    files.write(path, safetensors.torch.save({k: v.detach().cpu().contiguous() for k, v in tensors.items()}))


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing, cut off or not a safetensors file ({error}).") from None


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("interp-physics", "torch", "transformer-lens")}


def write_into(model: Model, folder: Path) -> None:
    """The config goes last, so a folder that has one is whole."""
    config = json.dumps({**describe(model), "versions": versions()}, indent=2) + "\n"
    write_tensors(folder / WEIGHTS, model.state_dict())
    if (landmarks := model.trained_on) is not None:
        write_tensors(folder / TRAINED_ON, {"landmarks": landmarks})
    files.write(folder / CONFIG, config)


def save(model: Network, folder: str | Path) -> None:
    """Save a model to a new or empty folder."""
    with files.new_folder(Path(folder).expanduser()) as draft:
        write_into(model, draft)


def locate(name: str | Path) -> Path:
    """A shipped name is always the shipped model; write `./baseline` for a folder of the same name."""
    if isinstance(name, str) and name in shipped_names():
        return SHIPPED / name
    folder = Path(name).expanduser()
    if folder.is_file():
        raise InputError(
            f"{folder} is a file, but a checkpoint is a folder with {CONFIG} and {WEIGHTS}. "
            "Pickles (.pt, .pth, .pkl) are never loaded."
        )
    if not folder.is_dir():
        names = ", ".join(shipped for shipped in shipped_names() if "/" not in shipped)
        raise InputError(f"{str(name)!r} is neither a checkpoint folder nor a shipped model ({names}).")
    if not (folder / CONFIG).is_file():
        unfinished = " Its training is unfinished: repeat the command to resume it."
        raise InputError(f"{folder} has no {CONFIG}." + unfinished * (folder / PLAN).exists())
    return folder


def _check_keys(path: Path, saved: dict[str, Any], **kinds: Any) -> None:
    for key, kind in kinds.items():
        if not isinstance(saved.get(key), kind):
            raise InputError(f"{path} has no valid {key!r}.")


def read_description(path: Path) -> dict[str, Any]:
    """What `describe` gave, in this release or an earlier one."""
    saved = files.read_versioned(path, FORMAT_VERSION)
    _check_keys(path, saved, model=dict, world=dict, seed=int, recipe=dict | None)
    saved = migrated(saved)
    _check_keys(path, saved, built_in_world=bool, behaviour=dict)
    return saved


def _is_own_class(name: str, saved: dict[str, Any]) -> bool:
    if saved["built_in_world"] or not user_files.names_a_file(name):
        return False
    return bool(user_files.world_class(name).name == saved["world"].get("name"))


def _world(folder: Path, saved: dict[str, Any], given: World | str | None) -> World:
    """The file of the model's own world only supplies the class. Any other world takes the place of its own."""
    if isinstance(given, World):
        return given
    if given is not None:
        named = user_files.world(given)
        if not _is_own_class(given, saved):
            return named
    world = stored_world(saved["world"], saved["built_in_world"])
    if not behaviour.same_law(world, saved["behaviour"]):
        raise InputError(
            f"The {world.name} world has changed since {folder} was saved: it no longer moves as it did. Train again, "
            "or undo the change. To study the old weights under the new law, give `ip.load` the "
            "world itself: `world=ip.world(...)`."
        )
    return world


def load(name: str | Path, device: str | torch.device = "cpu", *, world: World | str | None = None) -> Network:
    """A shipped model or a checkpoint folder. `world` is as for `ip.load`."""
    folder = locate(name)
    target = resolve_device(device)
    saved = read_description(folder / CONFIG)
    config = ModelConfig(**saved["model"])
    gnn = build_gnn(config.gnn) if config.uses_gnn else None
    model = build_model(config, _world(folder, saved, world), saved["seed"], gnn)
    if (folder / TRAINED_ON).exists():
        model.trained_on = read_tensors(folder / TRAINED_ON)["landmarks"]
    model.recipe = saved.get("recipe")
    try:
        model.load_state_dict(read_tensors(folder / WEIGHTS))
    except RuntimeError as error:
        if world is not None:
            raise InputError(
                f"{name} was built for the {saved['world'].get('name')} world, and does not fit the "
                f"{model.world.name} world: {error}"
            ) from None
        raise InputError(f"The weights in {folder} do not fit its {CONFIG}: {error}") from None
    return model.to(target)


def snapshots(
    folder: str | Path, device: str | torch.device = "cpu", *, world: World | str | None = None
) -> dict[int, Network]:
    """The snapshots of a training run by step, followed by its final model if it has finished."""
    folder = SHIPPED / folder if folder in shipped_names() else Path(folder).expanduser()
    found = sorted(path.parent for path in folder.glob(f"{SNAPSHOTS}/step-*/{CONFIG}"))
    if not found:
        raise InputError(f"{folder} has no snapshots. Ask for them with `snapshots=` or `--snapshots`.")
    models = {int(path.name.removeprefix("step-")): load(path, device, world=world) for path in found}
    if (folder / CONFIG).exists() and (final := load(folder, device, world=world)).recipe:
        models[final.recipe["steps"]] = final
    return models
