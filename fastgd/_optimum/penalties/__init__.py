"""The penalties, one to a file. Each has its own strength for every entry of the flat θ."""

from fastgd._optimum.penalties.elastic_net import ElasticNet
from fastgd._optimum.penalties.penalty import Penalty
from fastgd._optimum.penalties.ridge import Ridge

__all__ = ["ElasticNet", "Penalty", "Ridge"]
