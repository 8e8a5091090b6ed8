"""Reading models. This is the only part of the library that imports Flax, and it does so lazily."""
