"""What one module does to global state: its changes, who owns them, what puts them back."""
