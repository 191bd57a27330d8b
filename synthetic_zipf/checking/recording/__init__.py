"""The hooks on a running loop, and the record that they leave. The record holds facts: the views interpret them."""
