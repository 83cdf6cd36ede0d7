"""Commission statistics. Every function works inside its connection's transaction, and never commits."""
