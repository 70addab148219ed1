"""One set of settings, and how two of them combine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from nanlint_server.errors import prefixed
from nanlint_server.rules.findings import Severity
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.ignores import IgnoreEntry
from nanlint_server.settings.rule_names import rule_name
from nanlint_server.settings.targets import known_target
from nanlint_server.settings.values import words
from nanlint_server.targets.target import BUILT_IN, DEFAULT, Target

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
    exclude: tuple[str, ...] = ()  # patterns, from the folder of the settings file
    ignores: tuple[IgnoreEntry, ...] = ()  # those of `per-file-ignores` too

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

    @property
    def half_sums(self) -> str:
        """Why the sums inside a float16 op are float16 too, as a clause. Empty where they are float32."""
        if self.sums != "f16":
            return ""
        if self.accumulate:
            return "`accumulate` is f16"
        name = next(target.name for target in self.chosen_targets if target.accumulate == "f16")
        return f"the target `{name}` accumulates in f16"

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
            exclude=over.exclude or self.exclude,
            ignores=tuple(dict.fromkeys((*self.ignores, *over.ignores))),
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
        with prefixed(f"{spelling}:"):
            items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value or ""]
            chosen.append(frozenset(rule_name(word) for item in items for word in words(item)))
    select, ignore = chosen
    return replace(stated, select=select, ignore=ignore, pinned=stated)
