"""Runs training jobs locally or on a cluster, and stores their weights."""
