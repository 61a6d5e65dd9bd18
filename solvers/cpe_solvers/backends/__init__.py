"""Back ends: each translates the neutral linear model, and its solver's statuses back."""
