"""Whole replica sets on one fake clock, with a model of etcd and a network that can fail."""
