from jaxenv.cli import main

raise SystemExit(main())
