"""Opening a store, however it was left."""
