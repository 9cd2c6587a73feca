"""The jobs that go through the inbox: their stored payloads and the functions that enqueue them."""
