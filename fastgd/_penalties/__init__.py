"""The penalties, one to a file. Each has its own strength for every entry of the flat θ."""

from fastgd._penalties.base import Penalty as Penalty
from fastgd._penalties.elastic_net import ElasticNet as ElasticNet
from fastgd._penalties.ridge import Ridge as Ridge
