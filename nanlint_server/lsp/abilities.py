"""What the editor said that it can do."""

from typing import Any, NamedTuple


class Abilities(NamedTuple):
    capabilities: object

    def supports(self, capability: str, default: Any = None) -> Any:
        """One capability by its dotted path, such as `workspace.code_lens.refresh_support`."""
        found = self.capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return default if found is None else found
