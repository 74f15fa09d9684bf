import numpy as np

from streambn import Network
from streambn.networks.sampling import Sampler

RAIN_NETWORK = Network({"rain": ["no", "yes"], "traffic": ["light", "heavy"]}, edges=[("rain", "traffic")])


def sample_codes(model, event_count):
    return Sampler(model.network, model.cpds).sample_codes(event_count, np.random.default_rng(0)).copy()


def sample_rain_codes(event_count):
    """P(traffic = heavy) is 0.3, and `rain` is missing in 80% of those events."""
    rng = np.random.default_rng(0)
    codes = Sampler(RAIN_NETWORK, np.array([0.8, 0.2, 0.825, 0.175, 0.2, 0.8])).sample_codes(event_count, rng).copy()
    codes[(codes[:, 1] == 1) & (rng.random(event_count) < 0.8), 0] = -1
    return codes


def compute_heavy_share(cpds):
    return cpds[0] * cpds[3] + cpds[1] * cpds[5]
