"""Models whose law, or lack of one, is known by construction, and worlds to try them in."""
