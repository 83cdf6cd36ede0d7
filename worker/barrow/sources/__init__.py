"""The queues that barrow can read."""
