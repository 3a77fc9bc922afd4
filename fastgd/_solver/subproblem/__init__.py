"""The minimum of a quadratic model of the losses, plus the penalty."""
