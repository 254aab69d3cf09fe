"""One flag for each field of the presets, the user's own included."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from absl import flags

from tfa_ext._system._setting import Setting, settings_of
from tfa_ext.environments import _registry
from tfa_ext.training import _config


class SettingFlags:
    """Their values stay text until the preset is known, since it gives their types."""

    def __init__(self, flag_values: flags.FlagValues, skip: Collection[str] = ()) -> None:
        self._flags, self._skip = flag_values, skip
        self._own = set(flag_values)
        self._names: dict[str, None] = {}
        for option, (owner, about) in _registry.file_options().items():
            flags.DEFINE_string(option, None, f"for {owner}: {about}", flag_values=flag_values)

    def define(self, chosen: Iterable[type]) -> None:
        """The other presets' flags exist too, so that the error can say whose they are not."""
        for kind in [*chosen, *_config.BUILT_IN.values()]:
            for name, rule in settings_of(kind).items():
                if name in self._own:
                    raise ValueError(
                        f"{kind.__name__}.{name} has the name of one of this command's own flags. "
                        "Rename the field."
                    )
                if name not in self._names and name not in self._skip:
                    is_switch = rule.kind is bool and not rule.is_tuple
                    make = flags.DEFINE_bool if is_switch else flags.DEFINE_string
                    make(name, None, rule.help, flag_values=self._flags, allow_override=True)
                    self._names[name] = None

    def texts(self) -> dict[str, Any]:
        """The settings that were on the command line."""
        return {n: self._flags[n].value for n in self._names if self._flags[n].value is not None}

    def values(self, kind: type, texts: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `texts` that `kind` has, in its types, with any file among `env_options`."""
        rules = settings_of(kind)
        values = {name: parse(rules[name], text) for name, text in texts.items() if name in rules}
        for option in _registry.file_options().keys() - self._names.keys():
            if (text := self._flags[option].value) is not None:
                others = rules["env_options"].checked(values.get("env_options", {}))
                values["env_options"] = {**others, option: text}
        return values


def parse(rule: Setting, text: Any) -> Any:
    if rule.is_optional and str(text).lower() == "none":
        return None
    try:
        if rule.is_tuple:
            return tuple(_parse_one(rule.kind, part) for part in text.split(",") if part.strip())
        return _parse_one(rule.kind, text)
    except (ValueError, RecursionError):
        wanted = {dict: "JSON", bool: "true or false"}.get(rule.kind, "a number")
        wanted = "sizes such as 64,64" if rule.is_tuple else wanted
        raise ValueError(f"--{rule.name} must be {wanted}, not {text!r:.80}.") from None


def _parse_one(kind: type, text: Any) -> Any:
    if kind is bool:
        return flags.BooleanParser().parse(text)
    if kind is dict:
        return json.loads(text)
    return number(text) if kind in (int, float) else text


def number(text: str) -> Any:
    """Takes 1e6 for a million."""
    try:
        return int(text)
    except ValueError:
        return int(float(text)) if float(text).is_integer() else float(text)


def steps(text: Any, least: int = 1) -> int:
    try:
        value = number(text)
    except ValueError:
        value = None
    if not isinstance(value, int) or not least <= value <= 2**53:
        raise ValueError(f"--steps must be a whole number of at least {least}, not {text!r:.80}.")
    return value


def as_flag(name: str, value: Any) -> str:
    """The inverse of `parse`."""
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    return f"--{name}={json.dumps(value) if isinstance(value, dict | bool) else value}"
