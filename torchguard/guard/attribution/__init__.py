"""Finds the line that answers for an event. Start-up loads a part of it before torch."""
