"""The code under measurement. Each `on_…` module is one side: its handlers and, as a script, its producer."""
