"""Backends for serving engines, which find them by the wheel's entry points."""
