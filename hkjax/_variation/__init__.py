"""The variation of a function: its estimators, its result type, and its use as a penalty."""
