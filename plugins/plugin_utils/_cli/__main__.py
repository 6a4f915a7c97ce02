"""Run the command from a collection that pip did not install."""

from .main import main

if __name__ == "__main__":
    main()
