"""The networks that encode a history and give next-token logits."""

from klmopd_cli.models.backbones.compact import Compact
from klmopd_cli.models.backbones.interface import Backbone
from klmopd_cli.models.backbones.reg4rec import Reg4RecStyle
from klmopd_cli.models.backbones.tiger import Tiger

BACKBONES: dict[str, type[Backbone]] = {
    "compact": Compact,
    "tiger": Tiger,
    "reg4rec-style": Reg4RecStyle,
}
