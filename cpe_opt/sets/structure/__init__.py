"""Proven structure in families that arrive as constraints or as an oracle. It makes their counts smaller."""
