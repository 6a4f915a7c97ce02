"""Railyard's version. An installed collection has no galaxy.yml, so it is stated here, and a test compares the two."""

VERSION = "0.2.0"
