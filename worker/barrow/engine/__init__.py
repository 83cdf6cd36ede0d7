"""The engine. Start reading at worker.py, then consume.py."""
