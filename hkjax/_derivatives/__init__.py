"""Mixed partials: tracing a function, finding its kinks, and the two engines that differentiate it."""
