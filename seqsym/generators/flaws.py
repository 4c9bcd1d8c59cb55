"""What was wrong with a source's models, as the manifest lists it."""

from pydantic import BaseModel


class Flaw(BaseModel, frozen=True):
    model: str
    reason: str
    replacement: str | None = None
    """The model that was rendered in its place; None if it was rendered as it is."""

    def __str__(self) -> str:
        outcome = f"replaced by {self.replacement}" if self.replacement else "rendered without it"
        return f"Model {self.model}: {self.reason.removesuffix('.')}; {outcome}."
