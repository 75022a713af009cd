"""Serves worker pools from a manifest: the resolver, exporters, audit and report."""
