"""Tables in, checked."""
