"""Stores, the shared cache, registries, keys and signatures, the Docker engine, and AWS."""
