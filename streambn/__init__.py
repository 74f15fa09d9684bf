"""Keep a Bayesian network current from event streams at many sites, with little communication."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streambn.answers import Answer as Answer
    from streambn.answers import Comparison as Comparison
    from streambn.answers import MostProbable as MostProbable
    from streambn.answers import MostProbableAnswer as MostProbableAnswer
    from streambn.answers import Posterior as Posterior
    from streambn.answers import Status as Status
    from streambn.backfill.service import BackfillResult as BackfillResult
    from streambn.backfill.service import backfill_sources as backfill_sources
    from streambn.client import Client as Client
    from streambn.coordinator.dashboard.settings import HttpSettings as HttpSettings
    from streambn.coordinator.service import Coordinator as Coordinator
    from streambn.count_files import load_counts as load_counts
    from streambn.count_files import save_counts as save_counts
    from streambn.errors import StreambnError as StreambnError
    from streambn.estimator import Estimator as Estimator
    from streambn.learners.loading import load_classifier as load_classifier
    from streambn.learners.model import Classifier as Classifier
    from streambn.learners.training import train_classifier as train_classifier
    from streambn.model import Model as Model
    from streambn.model import load_model as load_model
    from streambn.model import load_network as load_network
    from streambn.network_learning.learning import learn_network as learn_network
    from streambn.networks.change_tests import compare_counts as compare_counts
    from streambn.networks.counts import Counts as Counts
    from streambn.networks.network import Network as Network
    from streambn.networks.variable_settings import VariableSettings as VariableSettings
    from streambn.sites.service import Site as Site

# Names are imported on first use, so that a client process loads neither NumPy nor pyarrow.
_MODULE_BY_NAME = {
    "Answer": "answers",
    "BackfillResult": "backfill.service",
    "Classifier": "learners.model",
    "Client": "client",
    "Comparison": "answers",
    "Coordinator": "coordinator.service",
    "Counts": "networks.counts",
    "Estimator": "estimator",
    "HttpSettings": "coordinator.dashboard.settings",
    "Model": "model",
    "MostProbable": "answers",
    "MostProbableAnswer": "answers",
    "Network": "networks.network",
    "Posterior": "answers",
    "Site": "sites.service",
    "Status": "answers",
    "StreambnError": "errors",
    "VariableSettings": "networks.variable_settings",
    "backfill_sources": "backfill.service",
    "compare_counts": "networks.change_tests",
    "learn_network": "network_learning.learning",
    "load_classifier": "learners.loading",
    "load_counts": "count_files",
    "load_model": "model",
    "load_network": "model",
    "save_counts": "count_files",
    "train_classifier": "learners.training",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in ("blocking", "errors"):
        return import_module(f"streambn.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'streambn' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"streambn.{_MODULE_BY_NAME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
