"""The data models, and the readers of users' files."""
