"""The contract table: at least one row for every public op."""

import dataclasses
import re
import types

import fnops
from tests.contracts.rows import (
    bijectors,
    distributions,
    loops,
    losses,
    modeling,
    models,
    normalization,
    norms,
    optimizers,
    pooling,
    tails,
)
from tests.distributions.families import FORMS
from tests.reference import distributions as true_distributions
from tests.reference import loops as true_loops
from tests.reference import losses as true_losses
from tests.reference import modeling as true_modeling
from tests.reference import normalization as true_normalization
from tests.reference import norms as true_norms
from tests.reference import pooling as true_pooling

# Rows whose GPU code has derivative rules, branches or loops of its own.
GPU_ROWS = r"lp_pool|avg_pool$|(layer|rms)_norm|softmax_cross|clipped_grad|grad_norm|optim\.sgld"

ROWS = [
    row
    for family in (
        pooling,
        normalization,
        norms,
        losses,
        loops,
        distributions,
        tails,
        models,
        bijectors,
        modeling,
        optimizers,
    )
    for row in family.ROWS
]


def _under(implementation, row):
    def call(*arguments, **options):
        with fnops.implementation(implementation):
            return row.call(*arguments, **options)

    return dataclasses.replace(row, name=f"{row.name} {implementation}", call=call, extended=True)


ROWS += [_under("gpu", row) for row in ROWS if re.search(GPU_ROWS, row.name)]
ROWS.append(_under("gpu", losses.MANY_TOKENS))

# These rows have no derivative rule, loop or collective of a kind that the others lack. So the
# contracts that cost the most to compile leave them to `make test-exhaustive`.
LIKE_OTHER_ROWS = set(
    """
    avg_pool, avg_pool divisor, avg_pool gpu, min_pool, max_pool native, max_unpool,
    max_pool_with_indices, adaptive_avg_pool, adaptive_max_pool, lp_pool,
    moments, batch_norm inference, fold_batch_norm, layer_norm split, layer_norm split gpu,
    rms_norm, rms_norm gpu, instance_norm, local_response_norm, weight_norm, weight_norm_init,
    norm, clip_by_norm, cosine_similarity, safe_sum, tree.norm, tree.rms, tree.kinetic_energy,
    tree.add_n, tree.weighted_sum,
    softmax_cross_entropy probabilities, softmax_cross_entropy probabilities gpu,
    softmax_cross_entropy ids gpu, l1_penalty, l2_loss, l2_penalty, sigmoid_cross_entropy,
    hinge_loss, squared_error, absolute_error, log_cosh_loss, huber_loss, poisson_loss,
    reconstruction_loss, contrastive_loss, triplet_loss, distillation_loss, dice_loss, box_iou_loss,
    nll_loss, kl_loss, softmax_focal_loss ids, softmax_focal_loss probabilities,
    binary_cross_entropy, smooth_l1_loss, gaussian_nll_loss, poisson_loss rates, tversky_loss,
    linear_cross_entropy probabilities, linear_distillation_loss reverse_kl,
    endpoint_error, flow_outlier_rate, multiscale_endpoint_loss, multilevel_loss,
    pfor, jacobian, batch_jacobian, per_example_grad, per_example_grad_norm,
    per_example_grad_norm gpu,
    laplace, logistic, cauchy, gumbel, half_normal, log_normal, truncated_normal, student_t,
    uniform, exponential, inverse_gamma, beta, bernoulli, binomial, multinomial, negative_binomial,
    poisson, dirichlet, multivariate_normal_diag, Independent, Mixture, Joint, log_prob_ratio,
    half_cauchy, half_student_t, weibull, pareto, von_mises, geometric, negative_binomial2,
    beta_binomial, dirichlet_multinomial, ordered_logistic, lkj_cholesky,
    relaxed_one_hot_categorical, Distribution log_cdf, Distribution icdf,
    Distribution icdf of a quadrature, Censored, ZeroInflated, Transformed over events,
    Ordered, Simplex, CorrCholesky,
    kl_divergence, Affine, Exp, Sigmoid, Softplus, Tanh, inverse_log_det_jacobian_ratio,
    shake_shake inference, shake_shake training, adversarial_perturbation, orthonormalize tiny,
    rodrigues, simhash_decompose, sobel_magnitude,
    lars, adamax_clip, sgld, sgld gpu, sghmc, add_langevin_noise, scale_by_trust_ratio,
    clip_by_leaf_norm, with_master_weights
    """.replace("\n   ", "").strip().split(", ")
)  # fmt: skip

# These compile for seconds, and other tests hold each of their parts. `make test` checks their
# values and gradients, and `make test-exhaustive` the rest.
MADE_OF_OTHER_ROWS = {"Distribution icdf of a quadrature"}


def short_name(row):
    return re.sub(r"^(fnops|optim)\.((distributions|bijectors)\.)?|_log_prob$", "", row.name)


PRODUCT = types.SimpleNamespace(**vars(fnops), steps=optimizers.our_steps)
REFERENCE = types.SimpleNamespace(
    **vars(true_pooling)
    | vars(true_normalization)
    | vars(true_norms)
    | vars(true_losses)
    | vars(true_loops)
    | vars(true_modeling),
    distributions=true_distributions.distributions,
    steps=optimizers.true_steps,
)

# Public names that are not functions of arrays. Each has tests of its own.
NOT_OPS = {
    *(f"fnops.distributions.{form.name}" for form in FORMS),  # Each calls its function.
    *(f"fnops.constraints.{name}" for name in fnops.constraints.__all__),
    "fnops.distributions.LKJCholesky",
    "fnops.distributions.RelaxedOneHotCategorical",
    "fnops.distributions.Deterministic",
    "fnops.distributions.Factor",
    "fnops.distributions.Flat",
    "fnops.distributions.Sharded",
    "fnops.distributions.register_kl",
    "fnops.distributions.register_log_prob_ratio",
    "fnops.distributions.sharded_log_prob",
    "fnops.bijectors.Bijector",
    "fnops.bijectors.Chain",
    "fnops.bijectors.Inverse",
    "fnops.ClipInfo",
    "fnops.RunningStats",
    "fnops.TokenStats",
    "fnops.implementation",
    "fnops.per_example_plan",
    "fnops.tree.Selector",
    "fnops.tree.exclude",
    "fnops.tree.include",
    "fnops.tree.paths",
    "fnops.tree.size",
    "optim.AdamaxClipState",
    "optim.ChainState",
    "optim.CoinBettingState",
    "optim.LambState",
    "optim.LangevinState",
    "optim.LarsState",
    "optim.MasterWeightsState",
    "optim.PsgldState",
    "optim.SghmcState",
    "optim.TrustRatioState",
    "optim.describe",
    "optim.reseed",
    "optim.sample_chains",
    "optim.trust_ratios",
    "optim.exclude",
    "optim.include",
}
