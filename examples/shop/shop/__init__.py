"""A small shop: `web` takes orders, and `worker` reserves and ships them."""
