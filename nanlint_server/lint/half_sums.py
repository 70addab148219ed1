"""Says which setting makes the sums inside a float16 op float16 too."""

from nanlint_server.settings.model import Settings


def half_sums_of(settings: Settings) -> str:
    """The reason as a clause, or nothing where those sums are in float32."""
    if settings.sums != "f16":
        return ""
    if settings.accumulate:
        return "`accumulate` is f16"
    name = next(target.name for target in settings.chosen_targets if target.accumulate == "f16")
    return f"the target `{name}` accumulates in f16"
