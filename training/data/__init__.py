"""Training data: data sets, simulators, rendered content and their mixture."""
