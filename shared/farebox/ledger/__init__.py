"""Events, purses and the rules that keep money exact."""
