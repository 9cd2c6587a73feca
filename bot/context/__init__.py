"""Gathers the inputs of one reply (request, room, conversation and memory) and renders them as a prompt."""
