"""The loop that calls the user's function: workers, interrupts and progress."""
