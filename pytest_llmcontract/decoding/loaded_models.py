"""Which local models hold weights in this process's workers, so that one can make way for the next."""

from collections.abc import Callable
from typing import TypeAlias

Unload: TypeAlias = Callable[[], None]

# A candidate and its baseline stay loaded. A run over many models must not hold them all.
_LOADED_AT_ONCE = 2


class LoadedModels:
    def __init__(self) -> None:
        self._sizes: dict[Unload, tuple[str, int]] = {}
        """Each one's device and bytes, with the least recently used first."""

    def make_room(self, unload: Unload, device: str, size: int, memory: int) -> None:
        """Unloads others until all the weights on the device take half of its memory. The rest is for their caches."""
        self.forget(unload)
        for other in self._on(device):
            sizes = [size, *(self._sizes[each][1] for each in self._on(device))]
            if len(sizes) > _LOADED_AT_ONCE or sum(sizes) > memory // 2:
                other()
        self._sizes[unload] = (device, size)

    def unload_others(self, unload: Unload, device: str) -> bool:
        """Says whether there were any."""
        others = [other for other in self._on(device) if other != unload]
        for other in others:
            other()
        return bool(others)

    def forget(self, unload: Unload) -> None:
        """Each `unload` must call this."""
        self._sizes.pop(unload, None)

    def _on(self, device: str) -> list[Unload]:
        return [unload for unload, (where, _) in self._sizes.items() if where == device]


LOADED = LoadedModels()
