"""The penalties, one to a file. Each has its own strength for every entry of the flat θ."""

from fastgd._penalties.base import Penalty
from fastgd._penalties.elastic_net import ElasticNet
from fastgd._penalties.ridge import Ridge

__all__ = ["ElasticNet", "Penalty", "Ridge"]
