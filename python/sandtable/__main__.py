"""`python -m sandtable` is `sim`."""

from sandtable.program import main

main()
