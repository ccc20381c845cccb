"""The edits that give a tensor its meaning, at the places that a run has recorded. A run judges each of them."""
