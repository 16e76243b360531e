"""Fill, finish, check and pack the folder of an environment."""
