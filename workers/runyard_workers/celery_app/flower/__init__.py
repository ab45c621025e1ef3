"""The real Flower, with the corrections that keep its view of runs true."""
