"""What an admin can do to any pipeline, from the command line or the sidecar, whatever its source.

Every function blocks, and raises `barrow.Unavailable` when the queue's store is down.
"""
