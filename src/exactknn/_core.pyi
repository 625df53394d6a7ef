from exactknn._backends.protocol import Codes, Scanner
from exactknn._types import Array, Ids

def instruction_sets() -> list[str]: ...

class Backend:
    def __init__(self, name: str, /) -> None: ...
    @property
    def name(self) -> str: ...
    def codes(self, sample: Array, measure: str, capacity: int, /) -> Codes: ...
    def scanner(
        self,
        vectors: Array,
        measure: str,
        threads: int,
        codes: Codes | None,
        ids: Ids | None,
        removed: Array | None,
        removals: int,
        /,
    ) -> Scanner: ...
