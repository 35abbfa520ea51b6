"""`torchguard check`: finds the files, runs the plugin's checks on them, and mends them."""
