"""The compiled forms that every loss of one score shares."""
