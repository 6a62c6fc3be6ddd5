"""The parts of a mixed model's fit that only some models have, and its figures."""
