"""Where a replica set keeps the one value that says who its master is."""
