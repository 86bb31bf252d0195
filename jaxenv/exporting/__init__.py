"""A policy as ONNX, with a manifest."""
