"""The files that ship with the package, and the names that `--weights` takes."""
