"""Two other reconstructions of GR-GAN's eq. 3, which our copy of the paper has lost. `grgan` has the simplest one."""

import torch
from torch import Tensor, nn

from windlib.papers.grgan import GRGAN, Batch, Discriminator, compute_mse

NOISE_PERTURBATION = 0.3
"""The perturbation of z between two neighbouring generated days, in standard deviations of z."""


class JointDiscriminator(Discriminator):
    """Its heads score "a windy day" and "a calm day". A day that is neither is fake."""

    def predict_label(self, features: Tensor) -> Tensor:
        return torch.sigmoid(self.label_head(features) - self.real_head(features))

    def compute_real_logit(self, features: Tensor) -> Tensor:
        return torch.cat([self.label_head(features), self.real_head(features)], 2).logsumexp(2, keepdim=True)


class JointHeadsGRGAN(GRGAN):
    """The paper builds on the "improved GAN" for classes, where the scores of the classes also decide what is real."""

    discriminator_type = JointDiscriminator


class PseudoLabelGRGAN(GRGAN):
    """The paper also says that generated days, with predicted labels, enlarge the training set.

    Here each generated day gets a pseudo-label: the label that D predicts for a neighbouring one.
    """

    def compute_losses(self, batch: Batch, weight: Tensor) -> list[tuple[Tensor, nn.Module]]:
        (discriminator_loss, _), generator = super().compute_losses(batch, weight)
        with torch.no_grad():
            days = self.G(batch.z)
            predicted = self.D(self.G(batch.z + NOISE_PERTURBATION * batch.z.roll(1, dims=1)))
        return [(discriminator_loss + weight * compute_mse(self.D(days), predicted), self.D), generator]
