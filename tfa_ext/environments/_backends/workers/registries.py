"""What a script has told gym, gymnasium and gin, for a worker that never runs the script."""

import contextlib
import importlib
import pickle
import sys
import warnings
from typing import Any, NamedTuple

import cloudpickle
import gin
import gym


class Registries(NamedTuple):
    """Each object is pickled alone, and is `None` if it cannot be, since most are never needed."""

    ids: dict[tuple[str, str], bytes | None]
    gin_text: str
    gin_objects: dict[tuple[str, str, str], bytes | None]

    @classmethod
    def here(cls) -> "Registries":
        ids: dict[tuple[str, str], bytes | None] = {
            (library, env_id): _pickled(spec)
            for library in ("gym", "gymnasium")
            if library in sys.modules
            for env_id, spec in _registry(library).items()
        }
        # gin's text leaves these out without a word, and nothing public lists them.
        objects = {
            (scope, selector, argument): _pickled(value)
            for (scope, selector), bound in gin.config._CONFIG.items()
            for argument, value in bound.items()
            if not gin.config._is_literally_representable(value)
        }
        return cls(ids, gin.config_str(), objects)

    def register_ids(self) -> None:
        # A suite may register them again when it is imported.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for (library, env_id), spec in self.ids.items():
            # An id that does not load is missed only if the environment asks for it.
            with contextlib.suppress(Exception):
                _registry(library)[env_id] = pickle.loads(spec or b"")

    def bind_gin(self) -> bool:
        """Binds the configurables that are imported by now, and tells if there were new ones."""
        before = gin.config_str()
        gin.parse_config(self.gin_text, skip_unknown=True)
        for key, value in self.gin_objects.items():
            try:
                gin.get_configurable(key[1])
            except ValueError:
                continue
            if value is None:
                raise ValueError(
                    f"gin's binding of {key[1]}.{key[2]} cannot be sent to a worker. Bind it "
                    "inside the function that builds the environment, or leave actors out."
                )
            gin.bind_parameter(key, pickle.loads(value))
        return gin.config_str() != before


def _registry(library: str) -> Any:
    if library == "gym":
        return gym.envs.registry.env_specs
    return importlib.import_module(library).registry


def _pickled(value: Any) -> bytes | None:
    with contextlib.suppress(Exception):
        return cloudpickle.dumps(value)
    return None
