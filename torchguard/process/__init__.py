"""Tools for living in a user's process: its signals, forks, mocks, imports and launcher."""
