"""One judge for each kind of event. A judge finds the author and applies the rules."""
