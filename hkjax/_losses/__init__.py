"""The losses: the usual ones by name, the bounded ones that guarantees are stated in, and margins."""
