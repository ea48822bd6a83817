"""The DDIM update of the generator's sampler.

diffusers' DDIM step supports neither unevenly spaced timesteps nor η above 1. Each `alpha` is a cumulative product ᾱ.
"""

from torch import Tensor


def estimate_clean_latents(latents: Tensor, prediction: Tensor, alpha: Tensor, is_velocity: bool) -> Tensor:
    """Convert a `prediction` of the velocity, or else of the noise, to the clean latents that it implies."""
    if is_velocity:
        return alpha.sqrt() * latents - (1 - alpha).sqrt() * prediction
    return (latents - (1 - alpha).sqrt() * prediction) / alpha.sqrt()


def apply_ddim_step(
    latents: Tensor, clean: Tensor, noise: Tensor, alpha: Tensor, next_alpha: Tensor, eta: float
) -> Tensor:
    """Move `latents` from `alpha` to `next_alpha`.

    Args:
        latents: Noisy latents, shape (B, C, S, S).
        clean: The estimate of the clean latents.
        noise: New Gaussian noise of the same shape.
        alpha: The signal's fraction of the variance now.
        next_alpha: That fraction after the step.
        eta: Scales the amount of `noise`, up to replacing all of the current noise. 0 is deterministic and 1 is DDPM.

    Returns:
        The next latents.
    """
    current_noise = (latents - alpha.sqrt() * clean) / (1 - alpha).sqrt()
    fraction = (eta**2 * (1 - alpha / next_alpha) / (1 - alpha)).clamp(0, 1)
    mixed_noise = (1 - fraction).sqrt() * current_noise + fraction.sqrt() * noise
    return next_alpha.sqrt() * clean + (1 - next_alpha).sqrt() * mixed_noise
