"""A problem as a cone program: compiled once, scaled, and given to a solver."""
