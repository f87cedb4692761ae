"""`python -m nearfield` is the command line."""

from nearfield._cli import main

raise SystemExit(main())
