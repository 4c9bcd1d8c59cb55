"""Rendering with Kubric, which runs in processes and an environment of its own."""
