"""The `Task` interface, its terms, and its Gymnasium `Env` and `VectorEnv`."""
