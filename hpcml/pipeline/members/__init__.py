"""Training one member of an ensemble, and storing what it has learned."""
