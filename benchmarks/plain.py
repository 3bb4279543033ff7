"""The papers' networks as a researcher would write them: `torch.nn` modules, one model and one candidate at a time."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, softplus
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from windlib.forecast.models.grgan import VALIDATION_INTERVAL, GRGANForecaster
from windlib.papers.crisscross import Crisscross

BATCH_SIZE, WIDTH, NOISE_SIZE, UNITS = 32, 32, 16, 16
"""The same values as in windlib."""


class GRU(nn.Module):
    """With ReLU in the candidate state, which `nn.GRU` does not offer."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.units, self.input = units, nn.Linear(inputs, 3 * units)
        self.gates, self.candidate = nn.Linear(units, 2 * units, bias=False), nn.Linear(units, units, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        h, states = x.new_zeros(len(x), self.units), []
        for step in self.input(x).unbind(1):
            z, r = torch.sigmoid(step[:, : 2 * self.units] + self.gates(h)).chunk(2, 1)
            h = (1 - z) * h + z * torch.relu(step[:, 2 * self.units :] + self.candidate(r * h))
            states.append(h)
        return torch.stack(states, 1)


class SAGRU(nn.Module):
    def __init__(self, lags: int, farms: int, features: int) -> None:
        super().__init__()
        self.attention = nn.Linear(lags * farms * features, farms)
        self.gru1, self.gru2 = GRU(farms * features, 4), GRU(4, 8)
        self.head = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, x: Tensor) -> Tensor:
        alpha = self.attention(x.flatten(1)).tanh().softmax(1)
        return self.head(self.gru2(self.gru1((x * alpha[:, None, :, None]).flatten(2)))[:, -1])[:, 0]


def train_sagru(x: Tensor, y: Tensor) -> SAGRU:
    model = SAGRU(*x.shape[1:])
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(250):
        optimiser.zero_grad()
        mse_loss(model(x), y).backward()
        optimiser.step()
    return model


@torch.no_grad()
def run_search(model: SAGRU, x: Tensor, y: Tensor) -> None:
    def compute_loss(theta: np.ndarray) -> float:
        vector_to_parameters(torch.tensor(theta, dtype=torch.float32), model.gru2.parameters())
        return mse_loss(model(x), y).item()

    start = parameters_to_vector(model.gru2.parameters()).double().numpy()
    compute_loss(
        Crisscross()(lambda thetas: np.array(list(map(compute_loss, thetas))), start, np.random.default_rng(0))[-1]
    )


class Regressor(nn.Module):
    def __init__(self, steps: int, channels: int, recurrent: bool) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, UNITS, batch_first=True) if recurrent else None
        layers = [nn.Conv1d(channels, WIDTH, 2, 2), nn.LeakyReLU(0.2), nn.Conv1d(WIDTH, WIDTH, 2, 2), nn.LeakyReLU(0.2)]
        self.cnn = (
            None
            if recurrent
            else nn.Sequential(*layers, nn.Flatten(), nn.Linear(steps // 4 * WIDTH, WIDTH), nn.LeakyReLU(0.2))
        )
        self.label, self.real = (
            nn.Sequential(nn.Linear(UNITS if recurrent else WIDTH, 1), nn.Sigmoid()),
            nn.Linear(WIDTH, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0][:, -1] if self.lstm else self.cnn(x.mT)


def train_daily(
    name: str,
    forecaster: GRGANForecaster,
    hyperparameter: float,
    x: Tensor,
    y: Tensor,
    validation: tuple[Tensor, Tensor],
) -> None:
    """Train one seed and one candidate of the network `name`, with the hyperparameters of `forecaster`."""
    steps, channels = x.shape[1:]
    d = Regressor(steps, channels, name == "LSTM")
    g = nn.Sequential(
        *(
            nn.Linear(NOISE_SIZE + (name == "Original-RGAN"), steps // 4 * WIDTH),
            nn.ReLU(),
            nn.Unflatten(1, (WIDTH, -1)),
        ),
        *(nn.ConvTranspose1d(WIDTH, WIDTH, 2, 2), nn.ReLU(), nn.ConvTranspose1d(WIDTH, channels, 2, 2), nn.Sigmoid()),
    )
    decay = 0 if "GAN" in name else hyperparameter
    optimiser = torch.optim.Adam(
        [*d.parameters(), *g.parameters()], forecaster.learning_rate, forecaster.betas, weight_decay=decay
    )
    best = np.inf, None
    for step in range(1, forecaster.steps + 1):
        rows, z = torch.randint(len(x), (BATCH_SIZE,)), torch.randn(BATCH_SIZE, NOISE_SIZE)
        features = d(x[rows])
        loss = mse_loss(d.label(features), y[rows])
        optimiser.zero_grad()
        if name == "GR-GAN":
            features, fake = d(x[torch.randint(len(x), (BATCH_SIZE,))]), d(g(z).mT)
            g_loss = (features.detach().mean(0) - fake.mean(0)).square().sum()
        elif name == "Original-RGAN":
            fake = d(g(torch.cat([z, y[rows]], 1)).mT)
            information = mse_loss(d.label(fake), y[rows])
            loss, g_loss = loss + information, softplus(-d.real(fake)).mean() + hyperparameter * information
        if "GAN" in name:
            g_loss.backward(inputs=list(g.parameters()), retain_graph=True)
            loss = softplus(-d.real(features)).mean() + softplus(d.real(fake)).mean() + hyperparameter * loss
        loss.backward(inputs=list(d.parameters()))
        optimiser.step()
        if step % VALIDATION_INTERVAL == 0:
            with torch.no_grad():
                error = mse_loss(d.label(d(validation[0])), validation[1]).item()
            best = (error, copy.deepcopy(d.state_dict())) if error < best[0] else best
