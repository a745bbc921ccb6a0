"""Many chains from one command: planning them, and running them on this machine."""
