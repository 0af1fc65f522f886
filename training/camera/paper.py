"""The EVENT paper's ConvLSTM and its training recipe (Aivatoglou et al., sections 4.1 to 4.3)."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..loop import Sampler, half_precision

CONTEXT = 5
FILTERS = 64
LEARNING_RATE = 0.001
EPOCH_SAMPLES = 1994
PLATEAU_EPOCHS = 3
"""The paper gives both 10 and "once stagnating"; 10 could never come before its early stop."""
STOP_EPOCHS = 5

log = logging.getLogger(__name__)


class ConvLstmLayer(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.gates = nn.Conv2d(inputs + FILTERS, 4 * FILTERS, 3, padding=1)
        self.norm = nn.BatchNorm2d(FILTERS, eps=1e-3)
        self.dropout = nn.Dropout(0.5)

    def forward(self, steps: Sequence[Tensor]) -> Sequence[Tensor]:
        hidden = cell = torch.zeros_like(steps[0][:, :1]).expand(-1, FILTERS, -1, -1)
        outputs = []
        for step in steps:
            joined = torch.cat([step, hidden], 1).contiguous(memory_format=torch.channels_last)
            admit, keep, candidate, emit = self.gates(joined).chunk(4, 1)
            cell = (keep + 1).sigmoid() * cell + admit.sigmoid() * candidate.relu()
            hidden = emit.sigmoid() * cell.relu()
            outputs.append(hidden)
        return self.dropout(self.norm(torch.cat(outputs))).unflatten(0, (len(outputs), -1)).unbind()


class ConvLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(ConvLstmLayer(1), ConvLstmLayer(FILTERS), ConvLstmLayer(FILTERS))
        self.output = nn.Conv3d(FILTERS, 1, 3, padding=1)

    def logits(self, context: Tensor) -> Tensor:
        """The last step only: at earlier ones the 3x3x3 kernel sees the frame it should predict."""
        steps = self.layers((context / 255).split(1, 1))
        # At the last step the kernel's third slice lies on padding, which leaves a 2D convolution.
        kernel = self.output.weight[:, :, :2].transpose(1, 2).flatten(1, 2)
        return functional.conv2d(torch.cat(steps[-2:], 1), kernel, self.output.bias, padding=1)[:, 0]

    def forward(self, context: Tensor) -> Tensor:
        return self.logits(context.float()).sigmoid() * 255


def cross_entropy(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    assert isinstance(network, ConvLstm)
    context, target = batch
    with half_precision(context.device):
        logits = network.logits(context.float())
    return functional.binary_cross_entropy_with_logits(logits.float(), target / 255)


class PaperSchedule:
    """Adadelta with L2 decay. Validation loss lowers the rate, stops the run and picks the weights."""

    def __init__(self, network: ConvLstm, held_out: Sampler, rate: float, epoch_steps: int, samples: int) -> None:
        self.optimiser: torch.optim.Optimizer = torch.optim.Adadelta(
            network.parameters(), rate, rho=0.95, eps=1e-7, weight_decay=1e-5
        )
        self.optimiser.param_groups[0].update(best_loss=math.inf, best_weights=None, stale_epochs=0)
        rng = np.random.default_rng(0)
        self._held_out = [held_out(rng) for _ in range(samples)]
        self._network, self._epoch_steps = network, epoch_steps

    def before_step(self, step: int) -> bool:
        group = self.optimiser.param_groups[0]
        if step > 1 and (step - 1) % self._epoch_steps == 0:
            self._validate()
            if group["stale_epochs"] == PLATEAU_EPOCHS:
                group["lr"] /= 10
        return group["stale_epochs"] <= STOP_EPOCHS

    def keep_best(self) -> None:
        self._validate()
        self._network.load_state_dict(self.optimiser.param_groups[0]["best_weights"])

    @torch.no_grad()
    def _validate(self) -> None:
        group, device = self.optimiser.param_groups[0], self._network.output.weight.device
        self._network.eval()
        batches = ([torch.from_numpy(part[None]).to(device) for part in sample] for sample in self._held_out)
        loss = float(np.mean([cross_entropy(self._network, batch).item() for batch in batches]))
        self._network.train()
        log.info("validation loss %.4f", loss)
        group["stale_epochs"] += 1
        if loss < group["best_loss"]:
            weights = {name: tensor.clone() for name, tensor in self._network.state_dict().items()}
            group.update(best_loss=loss, best_weights=weights, stale_epochs=0)
