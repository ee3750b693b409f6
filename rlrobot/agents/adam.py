"""Adam as plain tensor arithmetic, so that it is traced into the graph of an update."""

import torch
from torch import Tensor, nn

from rlrobot.agents.module_state import NamedState, StatefulModule

BETA1, BETA2 = 0.9, 0.999
EPSILON = 1e-8


class Adam(StatefulModule):
    """Adam (Kingma and Ba, 2015) over the parameters of `module`, with flattened moments."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._optimized = (module,)  # in a tuple, so that it is not registered as a submodule
        size = sum(parameter.numel() for parameter in module.parameters())
        self.exp_avg = nn.Buffer(torch.zeros(size))
        self.exp_avg_sq = nn.Buffer(torch.zeros(size))
        # 1 - beta ** steps, as a recurrence: Inductor would recompute the power for each weight.
        self.bias_correction1 = nn.Buffer(torch.zeros(()))
        self.bias_correction2 = nn.Buffer(torch.zeros(()))
        # The steps in this process whose gradient had a NaN or overflowing element.
        self.nonfinite_count = nn.Buffer(torch.zeros((), dtype=torch.int64), persistent=False)

    def get_named_state(self) -> NamedState:
        return {
            "exp_avg": self.exp_avg,
            "exp_avg_sq": self.exp_avg_sq,
            "bias_correction1": self.bias_correction1,
            "bias_correction2": self.bias_correction2,
        }

    def minimise(
        self, loss: Tensor, learning_rate: Tensor, max_grad_norm: Tensor | None = None
    ) -> None:
        """Take one gradient step on the scalar `loss`, in the module's parameters alone.

        Non-finite elements of the gradient are set to zero. With `max_grad_norm`, the gradient is
        then scaled down to at most that Euclidean norm.
        """
        parameters = list(self._optimized[0].parameters())
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])
        with torch.no_grad():
            is_finite = gradient.square() < torch.inf
            gradient = torch.where(is_finite, gradient, 0)
            self.nonfinite_count.add_(torch.where(is_finite, 0.0, 1.0).sum() > 0)
            if max_grad_norm is not None:
                norm = gradient.square().sum().sqrt()
                gradient = gradient * (max_grad_norm / (norm + EPSILON)).clamp(max=1)
            self.bias_correction1.add_((1 - BETA1) * (1 - self.bias_correction1))
            self.bias_correction2.add_((1 - BETA2) * (1 - self.bias_correction2))
            self.exp_avg.add_((1 - BETA1) * (gradient - self.exp_avg))
            self.exp_avg_sq.add_((1 - BETA2) * (gradient.square() - self.exp_avg_sq))
            correction2_sqrt = self.bias_correction2.sqrt()
            step_size = learning_rate * correction2_sqrt / self.bias_correction1
            step = step_size * self.exp_avg / (self.exp_avg_sq.sqrt() + EPSILON * correction2_sqrt)
            sizes = [parameter.numel() for parameter in parameters]
            for parameter, part in zip(parameters, step.split(sizes), strict=True):
                parameter.sub_(part.view_as(parameter))
