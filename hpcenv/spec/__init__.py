"""The product's words as models, and readers of users' files."""
