"""The evidence for a fit or a choice of k: from replicates of the data, or from the information."""

from jaxmix.inference.information import Information, observed_information
from jaxmix.inference.lrt import LikelihoodRatioTest, likelihood_ratio_test
from jaxmix.inference.lrt_many import LikelihoodRatioTests, likelihood_ratio_tests
from jaxmix.inference.orders import OrderBootstrap, bootstrap_orders
from jaxmix.inference.parameters import ParameterBootstrap, bootstrap_parameters

__all__ = [
    "Information",
    "LikelihoodRatioTest",
    "LikelihoodRatioTests",
    "OrderBootstrap",
    "ParameterBootstrap",
    "bootstrap_orders",
    "bootstrap_parameters",
    "likelihood_ratio_test",
    "likelihood_ratio_tests",
    "observed_information",
]
