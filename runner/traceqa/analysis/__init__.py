"""One analysis: the loop, its tools, the evidence check and the analysts. Start reading at loop.py."""
