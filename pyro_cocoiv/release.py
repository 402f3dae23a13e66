"""The version of this package, which saved fits record."""

RELEASE = "0.6.0"
