"""Optimizers and samplers, as optax transforms."""

from fnops.tree import exclude, include
from optim._adamax_clip import AdamaxClipState, adamax_clip
from optim._chain_state import ChainState
from optim._chains import sample_chains
from optim._coin_betting import CoinBettingState, recursive_coin_betting
from optim._inspect import describe, trust_ratios
from optim._lamb import LambState, lamb
from optim._lars import LarsState, lars
from optim._master_weights import MasterWeightsState, with_master_weights
from optim._psgld import PsgldState, psgld
from optim._reseed import reseed
from optim._scaling import TrustRatioState, clip_by_leaf_norm, scale_by_trust_ratio
from optim._sghmc import SghmcState, sghmc
from optim._sgld import LangevinState, add_langevin_noise, sgld

__all__ = [
    "AdamaxClipState",
    "ChainState",
    "CoinBettingState",
    "LambState",
    "LangevinState",
    "LarsState",
    "MasterWeightsState",
    "PsgldState",
    "SghmcState",
    "TrustRatioState",
    "adamax_clip",
    "add_langevin_noise",
    "clip_by_leaf_norm",
    "describe",
    "exclude",
    "include",
    "lamb",
    "lars",
    "psgld",
    "recursive_coin_betting",
    "reseed",
    "sample_chains",
    "scale_by_trust_ratio",
    "sghmc",
    "sgld",
    "trust_ratios",
    "with_master_weights",
]
