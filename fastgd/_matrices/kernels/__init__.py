"""The compiled passes over X. Nothing here checks its input."""
