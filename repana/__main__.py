from repana.cli import main

raise SystemExit(main())
