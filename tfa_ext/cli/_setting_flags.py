"""One flag for each field of the agents' settings."""

import json
from pathlib import Path
from typing import Any

from absl import flags

from tfa_ext.training import _settings

# A setting has the same type in every agent that has it.
EXAMPLES = {
    name: value for agent in _settings.AGENTS for name, value in _settings.defaults(agent).items()
}


def define(flag_values: flags.FlagValues, skip: tuple[str, ...] = ()) -> None:
    """The flags have no default of their own, since that depends on the agent."""
    for name, example in EXAMPLES.items():
        if name not in skip:
            make = flags.DEFINE_bool if isinstance(example, bool) else flags.DEFINE_string
            make(name, None, _settings.about(name), flag_values=flag_values)
    flags.DEFINE_string("prices", None, "Portfolio-v0's price file", flag_values=flag_values)


def given(flag_values: flags.FlagValues) -> dict[str, Any]:
    """The settings that were on the command line."""
    values = {
        name: parse(name, flag_values[name].value)
        for name in EXAMPLES
        if name in flag_values and flag_values[name].value is not None
    }
    if flag_values.prices is not None:
        # Absolute, so that the run can be resumed and scored from anywhere.
        path = str(Path(flag_values.prices).expanduser().absolute())
        values["env_options"] = {**values.get("env_options", {}), "prices": path}
    return values


def parse(name: str, text: Any) -> Any:
    kind = type(EXAMPLES[name])
    try:
        if kind is bool:
            return flags.BooleanParser().parse(text)
        if kind is tuple:
            return tuple(int(part) for part in text.split(",") if part.strip())
        if kind is dict:
            return json.loads(text)
        return number(text) if kind in (int, float) else text
    except ValueError:
        wanted = {tuple: "sizes such as 64,64", dict: "JSON", bool: "true or false"}
        raise ValueError(
            f"--{name} must be {wanted.get(kind, 'a number')}, not {text!r}."
        ) from None


def number(text: str) -> Any:
    """Takes 1e6 for a million."""
    try:
        return int(text)
    except ValueError:
        return int(float(text)) if float(text).is_integer() else float(text)


def steps(text: Any) -> int:
    try:
        value = number(text)
    except ValueError:
        value = None
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"--steps must be a whole number of at least 1, not {text!r}.")
    return value


def as_flag(name: str, value: Any) -> str:
    """The inverse of `parse`."""
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    return f"--{name}={json.dumps(value) if isinstance(value, dict | bool) else value}"
