"""The built-in pipelines. Each has a `build()`, and uses only the public API."""
