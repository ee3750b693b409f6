"""Data augmentation with a task's left-right symmetry."""

import torch
from torch import Tensor, nn

from rlrobot.core.mirror import Mirror


class AlternateRowMirror(nn.Module):
    """Applies `mirror` to every second row of a batch, whose order is random."""

    def __init__(self, mirror: Mirror) -> None:
        super().__init__()
        self.indices = nn.Buffer(torch.tensor(mirror.indices), persistent=False)
        self.signs = nn.Buffer(torch.tensor(mirror.signs, dtype=torch.float32), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """Return (rows, size) values in which the odd rows are mirrored."""
        is_odd = torch.arange(len(rows), device=rows.device)[:, None] % 2 == 1
        return torch.where(is_odd, rows[:, self.indices] * self.signs, rows)
