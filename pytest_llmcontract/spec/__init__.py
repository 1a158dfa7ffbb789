"""Contracts, suites and cases: load, check, transduce."""
