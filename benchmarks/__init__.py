"""Benchmarks of sb3_pbvf against its peers: `python -m benchmarks --help`."""
