"""A field of a config or a preset: its type, its help, and the values that it may take."""

import copy
import dataclasses
import functools
import inspect
import numbers
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

Sizes = tuple[int, ...]
Code = str | Callable[..., Any]
"""A name or `'module:name'`, as a flag gives it, or from Python the class or function itself."""
Need = tuple[str, Callable[[Any], Any]]

# The headings of `--help`, in their order.
FIRST, TASK, NETWORK, LEARNING, EXPLORATION, REPLAY, SHOWN, EVALUATION, RUNNING = TOPICS = (
    "Start here",
    "The task",
    "The network",
    "Learning",
    "Exploration",
    "Experience",
    "Demonstrations, hindsight and self-play",
    "Evaluation",
    "Running",
)
# Up to here, floats and TensorFlow's integers both hold a whole number.
_LARGEST = 2**53
_KINDS = "bool, int, float, str, dict, tuple[int, ...], a Literal, or one of these or None"
# An agent spells these as TF-Agents and our networks do.
_KEYWORDS = {
    "n_step": "n_step_update",
    "reward_scale": "reward_scale_factor",
    "rnn_sizes": "rnn_size",
    "target_tau": "target_update_tau",
    "target_period": "target_update_period",
}


def setting(
    default: Any,
    help: str = "",
    *,
    low: float | None = None,
    high: float | None = None,
    above: float | None = None,
    choices: Collection[Any] = (),
    may_change: bool = False,
    absent: Any = dataclasses.MISSING,
    convert: Callable[[Any], Any] | None = None,
    needs: Need | None = None,
    topic: str = "",
) -> Any:
    """Declares a field of a preset, which becomes a keyword of `Run` and a flag.

    The field's annotation gives its type: `bool`, `int`, `float`, `str`, `dict`, a `Literal`, a
    tuple such as `tuple[int, ...]`, or one of these `| None`. A subclass that only wants another
    default writes `gamma: float = 0.9`, and keeps the help and the range.

    Args:
      default: The value where neither the command, the task nor a stored run gives one.
      help: Its line in `--help`.
      low: The lowest value allowed. For a tuple, the bounds hold for each member.
      high: The highest value allowed.
      above: A bound that values must exceed.
      choices: The only values allowed.
      may_change: Whether a resumed run may take another value. Allow it only where that harms
        nothing stored, and `build` reads the value anew.
      absent: The value for a run that was stored before this field existed. By default, `default`.
      convert: Maps a given value to the stored one, or raises `ValueError`.
      needs: A pair: words such as `"her"`, and a function of the preset that tells whether the
        setting has an effect. Where it has none, a value that differs is refused with those words.
      topic: The heading under which `--help` lists it.

    Returns:
      A `dataclasses.field`.
    """
    rule = Setting(
        help, low, high, above, tuple(choices), may_change, absent, convert, needs, topic
    )
    if isinstance(default, dict):
        factory = functools.partial(copy.deepcopy, default)
        return dataclasses.field(default_factory=factory, metadata={Setting: rule})
    return dataclasses.field(default=default, metadata={Setting: rule})


@dataclasses.dataclass(frozen=True)
class Setting:
    """The arguments of `setting`, and what the class adds: a name, a default and a type."""

    help: str = ""
    low: float | None = None
    high: float | None = None
    above: float | None = None
    choices: tuple[Any, ...] = ()
    may_change: bool = False
    absent: Any = dataclasses.field(default_factory=lambda: dataclasses.MISSING)
    convert: Callable[[Any], Any] | None = None
    needs: Need | None = None
    topic: str = ""
    name: str = ""
    default: Any = None
    # For a tuple, `kind` is the members' type.
    kind: Any = str
    is_tuple: bool = False
    is_optional: bool = False
    is_code: bool = False

    def checked(self, value: Any) -> Any:
        """`value` in the field's own type."""
        if self.convert and not (value is None and self.is_optional):
            value = self.convert(value)
        if (value is None and self.is_optional) or (self.is_code and callable(value)):
            return value
        if not self.is_tuple:
            return self._checked_one(value)
        if not isinstance(value, list | tuple):
            raise ValueError(f"{self.name} must be of type tuple, not {value!r}.")
        return tuple(map(self._checked_one, value))

    def about(self) -> str:
        """The help, and the range unless it only rules out negative numbers and zero."""
        is_obvious = (
            not self.choices and self.high is None and (self.low or self.above) in (None, 0, 1)
        )
        return self.help if is_obvious else f"{self.help} ({self._allowed()})".lstrip()

    def _allowed(self) -> str:
        if self.choices:
            return f"one of {', '.join(map(str, self.choices))}"
        if self.low is not None and self.high is not None:
            return f"between {self.low} and {self.high}"
        bounds = {"above": self.above, "at least": self.low, "at most": self.high}
        return " and ".join(f"{words} {n}" for words, n in bounds.items() if n is not None)

    def _checked_one(self, value: Any) -> Any:
        is_number = self.kind in (int, float)
        if is_number and hasattr(value, "__float__") and not isinstance(value, bool):
            if not abs(value) <= _LARGEST:
                raise ValueError(
                    f"{self.name} must be a finite number of at most {_LARGEST:.0e} in size."
                )
            whole = isinstance(value, numbers.Integral) or float(value).is_integer()
            value = self.kind(value) if whole else float(value)
        if not isinstance(value, self.kind) or (is_number and isinstance(value, bool)):
            raise ValueError(f"{self.name} must be of type {self.kind.__name__}, not {value!r}.")
        if (
            (self.choices and value not in self.choices)
            or (self.low is not None and value < self.low)
            or (self.high is not None and value > self.high)
            or (self.above is not None and value <= self.above)
        ):
            raise ValueError(f"{self.name} must be {self._allowed()}, not {value!r}.")
        return value


_Self = TypeVar("_Self", bound="Settings")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Fields that are declared with `setting`, and checked as they are given."""

    def __post_init__(self) -> None:
        for name, rule in settings_of(type(self)).items():
            object.__setattr__(self, name, rule.checked(getattr(self, name)))

    def resolved(self: _Self) -> _Self:
        """Gives a value to each setting that is `None` because it follows from others.

        A run calls this once, and builds and stores the result.

        Returns:
          The settings with those values.

        Raises:
          ValueError: If the settings contradict each other.
        """
        return self

    def _for_task(self: _Self, action_spec: Any, time_limit: int | None) -> _Self:
        """Fills in the defaults that depend on the task, so that its folder stores them."""
        return self

    def _or_else(self: _Self, **values: Any) -> _Self:
        """With `values` for those of the settings that are `None`."""
        return dataclasses.replace(
            self, **{k: v for k, v in values.items() if vars(self)[k] is None}
        )


@dataclasses.dataclass(frozen=True)
class AgentConfig(Settings):
    """How an agent learns. Its constructor takes these fields, and its preset inherits them."""

    gamma: float = setting(0.99, "the discount", low=0, high=1, topic=LEARNING)
    gradient_clipping: float = setting(
        0.0,
        "the global norm to which gradients are clipped; 0 turns clipping off",
        low=0,
        convert=lambda norm: norm or 0.0,
        topic=LEARNING,
    )

    def _arguments(self, kind: type["AgentConfig"]) -> dict[str, Any]:
        """The fields of `kind`, as the agent's keywords."""
        values = {name: vars(self)[rule.name] for name, rule in keywords_of(kind).items()}
        return {**values, "gradient_clipping": self.gradient_clipping or None}


def keywords_of(config: type[AgentConfig]) -> Mapping[str, Setting]:
    """`settings_of`, under the names that the agent's constructor takes."""
    return {_KEYWORDS.get(name, name): rule for name, rule in settings_of(config).items()}


def settings_of(preset: type) -> Mapping[str, Setting]:
    """Each field of a preset's class. One that only changes a default keeps its parent's rule."""
    rules = dict(_declared(preset))
    for name, rule in rules.items():
        if rule.kind is dict:
            # A run keeps this default, and its user may change it.
            rules[name] = dataclasses.replace(rule, default=copy.deepcopy(rule.default))
    return rules


@functools.cache
def _declared(preset: type) -> Mapping[str, Setting]:
    rules: dict[str, Setting] = {}
    for ancestor in reversed(preset.__mro__):
        _check_declared(ancestor, rules)
        for name, field in vars(ancestor).get("__dataclass_fields__", {}).items():
            rules[name] = field.metadata.get(Setting) or rules.get(name, Setting())
    hints, found = typing.get_type_hints(preset), {}
    for field in dataclasses.fields(preset):
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        found[field.name] = dataclasses.replace(
            rules[field.name], name=field.name, default=default, **_type_of(field.name, hints)
        )
    return found


def document(preset: type) -> None:
    """Adds each setting to the class's docstring, so that `help` lists the inherited ones too."""
    lines = [f"  {rule.name}: {rule.about()}" for rule in settings_of(preset).values()]
    raises = "Raises:\n  ValueError: If a value has the wrong type, or lies outside its range."
    preset.__doc__ = "\n".join([inspect.getdoc(preset) or "", "\nArgs:", *lines, f"\n{raises}"])


def _check_declared(kind: type, inherited: Collection[str]) -> None:
    """Python would ignore these defaults without a word."""
    own = vars(kind)
    annotated = own.get("__annotations__", {})
    for name, value in own.items():
        is_setting = name in inherited or isinstance(value, dataclasses.Field)
        if is_setting and name not in annotated:
            raise ValueError(f"{kind.__name__}.{name} needs its type, as in `{name}: float = ...`.")
        is_field = name in annotated and "ClassVar" not in str(annotated[name])
        if inherited and is_field and "__dataclass_fields__" not in own:
            raise ValueError(
                f"{kind.__name__} sets {name}, so it needs @dataclasses.dataclass(frozen=True)."
            )


def _type_of(name: str, hints: Mapping[str, Any]) -> dict[str, Any]:
    hint, found = hints[name], dict[str, Any]()
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        members = [member for member in typing.get_args(hint) if member is not type(None)]
        found["is_optional"] = len(members) < len(typing.get_args(hint))
        if any(typing.get_origin(member) is Callable for member in members):
            return {**found, "is_code": True}
        hint = members[0] if len(members) == 1 else hint
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is typing.Literal:
        origin, found["choices"] = type(arguments[0]), arguments
    elif origin is tuple:
        origin, found["is_tuple"] = arguments[0] if arguments else int, True
    if origin not in (bool, int, float, str, dict):
        raise ValueError(f"The setting {name} must be stored as JSON, so make its type {_KINDS}.")
    return {**found, "kind": origin}
