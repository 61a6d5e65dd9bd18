"""What certificates rest on: wealths, version spaces and intervals. Nothing here is tuned."""
