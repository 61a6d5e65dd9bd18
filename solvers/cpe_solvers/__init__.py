"""Regions, disagreement tests and solver back ends. Knows nothing of bandits."""
