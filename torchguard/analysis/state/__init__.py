"""Static analysis of one module's changes to torch's global state, and what restores them."""
