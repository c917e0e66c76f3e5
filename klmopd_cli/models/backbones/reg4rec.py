"""After REG4Rec (arXiv 2508.15308), as far as its outline fits IDs that have a fixed order.

An item's tokens are parallel views of it, not a sequence: a routing gate mixes their embeddings
into one encoder position. The layers are T5's. docs/backbones.md lists what is missing.
"""

from torch import Tensor, nn

from klmopd_cli.models.backbones.interface import ModelDims
from klmopd_cli.models.backbones.tiger import Tiger


class Reg4RecStyle(Tiger):
    def __init__(self, dims: ModelDims) -> None:
        super().__init__(dims)
        self.router = nn.Linear(dims.width, dims.levels)
        for parameter in self.router.parameters():
            nn.init.zeros_(parameter)  # every codebook starts with the same share

    def embed_rows(self, tokens: Tensor) -> Tensor:
        views = super().embed_rows(tokens)  # [sequence, position, level, width]
        shares = self.router(views.mean(2)).softmax(-1)
        return (shares[..., None] * views).sum(2, keepdim=True)
