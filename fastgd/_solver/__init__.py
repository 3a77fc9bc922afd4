"""How `fit` finds the optimum and proves it. The mathematics is in docs/proof.md."""
