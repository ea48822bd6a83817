"""Training of the tone refiner."""
