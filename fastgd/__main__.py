import sys

from fastgd._cli import main

sys.exit(main())
