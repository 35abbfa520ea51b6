"""Writes this process's record. Start-up loads a part of it before torch."""
