import sys

from interp_physics.cli import main

if __name__ == "__main__":
    sys.exit(main())
