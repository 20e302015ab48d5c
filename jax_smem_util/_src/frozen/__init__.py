"""Released features that keep working and gain nothing. Pass them by."""
