"""Fault injection: every message gets one reply although processes, Redis and services fail."""
