"""The watchers that find where a fault is: which tensors take part, and which lines made, stored and used them."""
