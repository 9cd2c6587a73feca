"""CPU time and memory of every feature through each interface. Each response is checked for expected text."""
