"""The edits that rules choose from, made at the places that a run has recorded. A run judges each of them."""
