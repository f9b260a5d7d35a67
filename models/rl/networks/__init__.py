"""Networks for a whole population of seeds. Tensors lead with the member axis."""
