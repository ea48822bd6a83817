"""Components of the training loop: steps, optimizers, schedules, checkpoints and logging."""
