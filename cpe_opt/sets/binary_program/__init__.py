"""The 0/1 solutions of constraints: rows, a PuLP model or a CP-SAT model."""

from cpe_opt.sets.binary_program.program import BinaryProgram

__all__ = ["BinaryProgram"]
