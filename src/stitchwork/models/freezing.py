"""Which of a backbone's layers train in which epoch."""

from stitchwork.errors import require
from stitchwork.models.backbone import Backbone

Unfreeze = float | str | dict[int, float | str]


class FreezePlan:
    """A function of the epoch alone, so a continued run trains the same layers as an undisturbed one."""

    def __init__(self, backbone: Backbone, unfreeze: Unfreeze) -> None:
        by_epoch = {0: 0.0, **unfreeze} if isinstance(unfreeze, dict) else {0: unfreeze}
        require(min(by_epoch) >= 0, "unfreeze: epochs count from 0.")
        self.layers = [layer.removeprefix("timm").lstrip(".") or "the first layer" for layer in backbone.layers]
        self.first_layers = {epoch: _first_layer(backbone, amount) for epoch, amount in sorted(by_epoch.items())}
        self._frozen = {first: backbone.modules_before(first) for first in self.first_layers.values()}
        self.earliest_layer = min(self.first_layers.values())
        self.frozen_stages = backbone.stage_of(self.earliest_layer)  # how many never train

    @property
    def is_gradual(self) -> bool:
        return len(self._frozen) > 1

    def frozen(self, epoch: int | None) -> frozenset[str]:
        """The modules that are frozen in an epoch or, for None, in every epoch."""
        if epoch is None:
            return self._frozen[self.earliest_layer]
        return self._frozen[self.first_layers[max(start for start in self.first_layers if start <= epoch)]]

    def describe(self) -> list[str]:
        lines = []
        for epoch, first in self.first_layers.items():
            total = len(self.layers)
            what = f"{total - first} of {total} layers train" + (
                f", from {self.layers[first]} on" if first < total else ""
            )
            lines.append(f"after {epoch} epochs, {what}" if epoch else what)
        return lines


def _first_layer(backbone: Backbone, amount: float | str) -> int:
    if isinstance(amount, str):
        return backbone.layers_in(amount, "unfreeze")[0]
    require(
        0 <= amount <= 1, f"unfreeze is a share from 0 to 1 or a stage's name, but is {amount:g}. For 20%, write 0.2."
    )
    return len(backbone.layers) - max(round(amount * len(backbone.layers)), amount > 0)
