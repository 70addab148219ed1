"""One set of settings, how two of them combine, and how a table becomes one."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from nanlint_server.errors import NanlintError
from nanlint_server.rules.findings import Severity
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.rule_names import rule_name
from nanlint_server.settings.targets import (
    TWO_KEYS,
    accumulator_name,
    blank_target,
    known_target,
    target_names,
    with_key,
)
from nanlint_server.settings.values import (
    LEVELS,
    bounds,
    is_unset,
    one_of,
    patterns,
    precision_name,
    quoted,
    words,
)
from nanlint_server.targets.target import BUILT_IN, DEFAULT, Target

KEYS = ("select", "ignore", "precision", "keep", "ranges", "severity", "target", "targets", "accumulate")

# These say that a file was not fully checked. Without them a narrow `select` would make it read as clean.
_ALWAYS_SELECTED = frozenset({"syntax", "bad-setting", "bad-weights", "not-analysed"})


@dataclass(frozen=True)
class Settings:
    select: frozenset[str] = frozenset()  # empty for every rule
    ignore: frozenset[str] = frozenset()
    severities: Mapping[str, Severity | Literal["off"]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    precision: str = ""
    # What flags say of the graph. It outlasts later merges, so a flag beats a comment in the file.
    pinned: "Settings | None" = None
    keep: tuple[str, ...] = ()  # patterns; those of every source count
    target: tuple[str, ...] = ()  # names; empty for the default
    targets: Mapping[str, Target] = field(default_factory=dict)  # those that settings define
    accumulate: str = ""  # empty to follow the targets

    def __hash__(self) -> int:
        tables = frozenset(self.severities.items()), frozenset(self.ranges.items())
        return hash((self.select, self.ignore, tables, self.precision, self.keep, self.target))

    @property
    def chosen_targets(self) -> tuple[Target, ...]:
        known = {**BUILT_IN, **self.targets}
        return tuple(known[name] for name in self.target or (DEFAULT.name,))

    @property
    def sums(self) -> str:
        """The type of the sums inside a half op: as stated, or else the narrowest of any target."""
        return self.accumulate or min(target.accumulate for target in self.chosen_targets)

    def merged(self, over: "Settings") -> "Settings":
        """These settings with `over` on top. A rule that `over` asks for comes back on.

        Raises NanlintError if `over` names a target that neither defines.
        """
        targets = {**self.targets, **over.targets}
        for name in over.target:
            known_target(name, targets)
        wanted = over.select | {rule for rule, level in over.severities.items() if level != "off"}
        kept = {
            rule: level for rule, level in self.severities.items() if level != "off" or rule not in wanted
        }
        pinned = over.pinned or self.pinned
        return Settings(
            select=over.select or self.select,
            ignore=(self.ignore - wanted) | over.ignore,
            severities={**kept, **over.severities},
            ranges={**self.ranges, **over.ranges, **(pinned.ranges if pinned else {})},
            precision=(pinned and pinned.precision) or over.precision or self.precision,
            pinned=pinned,
            keep=tuple(dict.fromkeys((*self.keep, *over.keep))),
            target=(pinned and pinned.target) or over.target or self.target,
            targets=targets,
            accumulate=(pinned and pinned.accumulate) or over.accumulate or self.accumulate,
        )

    def severity_of(self, rule: str, default: Severity) -> Severity | None:
        """The severity of a finding that its rule rates `default`, or None when the rule is off."""
        level = self.severities.get(rule, default)
        if level == "off" or rule in self.ignore:
            return None
        if self.select and rule not in self.select and rule not in _ALWAYS_SELECTED:
            return None
        # A rule lowers a finding to a hint when it is harmless. Raising the rule must not fail a build on it.
        if default == "hint" and level != "hint" and RULES[rule].severity != "hint":
            return "hint"
        return level


def from_caller(rules: Mapping[str, Iterable[str]], stated: Settings) -> Settings:
    """Settings from flags or arguments. `rules` has `select` then `ignore`, as the caller spells them.

    Raises NanlintError for an unknown rule: unlike a settings file, a flag can be mended at once.
    """
    chosen = []
    for spelling, value in rules.items():
        try:
            items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value or ""]
            chosen.append(frozenset(rule_name(word) for item in items for word in words(item)))
        except NanlintError as error:
            raise NanlintError(f"{spelling}: {error}") from None
    select, ignore = chosen
    return replace(stated, select=select, ignore=ignore, pinned=stated)


def from_mapping(data: object, source: str, defined: Collection[str] = ()) -> tuple[Settings, list[str]]:
    """The valid part of a TOML table or an editor's object, and a message for each part that is not.

    A null or an empty value is an unset one, since editors send those for settings left alone. `defined`
    are the targets of the settings that these will be merged over.
    """
    messages: list[str] = []

    @contextmanager
    def noting(key: str = "") -> Iterator[None]:
        try:
            yield
        except NanlintError as error:
            messages.append(f"{source}: {f'in `{key}`: ' if key else ''}{error}")

    def entries(key: str, value: object) -> list[tuple[str, object]]:
        with noting(key):
            if is_unset(value):
                return []
            if not isinstance(value, Mapping):
                raise NanlintError(f"expected a table, not {quoted(value)}")
            return [(str(name), item) for name, item in value.items() if item is not None and item != ""]
        return []

    rules: dict[str, set[str]] = {"select": set(), "ignore": set()}
    severities: dict[str, Any] = {}
    ranges = {}
    precision = accumulate = ""
    keep: tuple[str, ...] = ()
    named: tuple[str, ...] = ()
    targets: dict[str, Target] = {}
    for key, value in entries("", data):
        if key in rules:
            with noting(key):
                for word in words(value):
                    with noting(key):
                        rules[key].add(rule_name(word))
        elif key in ("ranges", "range"):
            for name, ends in entries(key, value):
                with noting():
                    ranges[name] = bounds(name, ends)
        elif key == "keep":
            with noting(key):
                # Lua sends an empty list as an empty table.
                keep = () if value == {} else patterns(value)
        elif key == "severity":
            for rule, level in entries(key, value):
                with noting(key):
                    severities[rule_name(rule)] = one_of(level, LEVELS, "severity")
        elif key == "target":
            with noting(key):
                named = target_names(value)
        elif key == "targets" and value and isinstance(value, str | list):
            messages.append(f"{source}: {TWO_KEYS}")
        elif key == "targets":
            for name, table in entries(key, value):
                with noting(key):
                    targets[name] = blank_target(name)
                    for part, stated in entries(f"targets.{name}", table):
                        with noting(f"targets.{name}"):
                            targets[name] = with_key(targets[name], part, stated)
        elif key == "accumulate":
            with noting():
                accumulate = accumulator_name(value)
        else:
            with noting():
                one_of(key, KEYS, "setting")
                precision = precision_name(value)
    select, ignore = map(frozenset, rules.values())
    target = []
    for name in named:
        with noting():
            target.append(known_target(name, [*defined, *targets]))
    settings = Settings(select, ignore, severities, ranges, precision, keep=keep)
    return replace(settings, target=tuple(target), targets=targets, accumulate=accumulate), messages
