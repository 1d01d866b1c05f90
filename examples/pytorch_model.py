"""Plans the training step of a PyTorch model for 16 H100s, with no weights and no devices."""

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch_mlir import fx

import shardfold

TOKENS, WIDTH, HIDDEN, LAYERS = 2048, 4096, 16384, 3


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(x)))


def create():
    with torch.device("meta"):
        return nn.Sequential(*(Layer() for _ in range(LAYERS))), torch.empty(TOKENS, WIDTH)


def lower(model, batch):
    """The parameters have to be arguments of the program, where an export of the model would make them constants."""

    def loss(parameters, batch):
        return torch.func.functional_call(model, parameters, batch).square().mean()

    def train_step(parameters, batch):
        gradients = torch.func.grad(loss)(parameters, batch)
        return {name: weight - 0.01 * gradients[name] for name, weight in parameters.items()}

    parameters = {name: weight.detach() for name, weight in model.named_parameters()}
    traced = make_fx(train_step)(parameters, batch)
    stablehlo = fx.export_and_import(traced, parameters, batch, output_type="stablehlo")
    return shardfold.load(str(stablehlo), names=[*parameters, "batch"])


def plan():
    return shardfold.plan(lower(*create()), "h100", devices=16)


if __name__ == "__main__":
    result = plan()
    print(result, result.code("dtensor"), sep="\n\n")
