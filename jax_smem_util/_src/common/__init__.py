"""What the folders share: errors, settings, text and child processes."""
