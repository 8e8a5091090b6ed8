"""Sets that hold a traced function's values, each a domain of the interpreter."""
