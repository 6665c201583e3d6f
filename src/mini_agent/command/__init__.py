"""The parts of the command. Only `main` and the tests import them."""
