"""Experiments that are not comparisons with peers. Each module's ``main`` returns its page."""
