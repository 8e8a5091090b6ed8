"""`data_penalty` in training loops as people write them."""
