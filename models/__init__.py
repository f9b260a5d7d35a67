"""Markets, agents, baselines and evaluation: arrays in, arrays out."""
