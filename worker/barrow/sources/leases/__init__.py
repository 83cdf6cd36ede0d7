"""What the sources in Redis share: numbered claims, held under a lease, and the fence that ends it."""
