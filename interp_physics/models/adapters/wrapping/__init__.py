"""How `wrap` calls a module, finds its sites, checks it, and starts it afresh."""
