"""The admin sidecar."""
