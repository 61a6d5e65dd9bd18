"""Published methods, written from their mathematics. They use nothing of cpe_opt, and always maximise."""
