"""The `Algorithm` protocol and its implementations. They use tensors and spaces, not MuJoCo."""
