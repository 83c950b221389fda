"""Perplexity, DPO (arXiv:2305.18290, equation 7) and GRPO (arXiv:2402.03300, equations 3 and 4)."""

import statistics

import numpy as np


def token_log_probs(hidden, kernel, labels, temperature=1.0):
    logits = np.float64(hidden) @ np.float64(kernel) / temperature
    log_probs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    return np.take_along_axis(log_probs, labels[..., None], -1)[..., 0]


def perplexity(hidden, kernel, labels, where):
    probs, result = np.exp(token_log_probs(hidden, kernel, labels)), np.ones(labels.shape[:-1])
    for i in np.ndindex(result.shape):
        if where[i].any():
            result[i] = probs[i][where[i]].prod() ** (-1 / where[i].sum())
    return result


def dpo_loss(hidden, kernel, labels, where, reference, beta):
    policy = token_log_probs(hidden, kernel, labels).sum(-1, where=where)
    preferred, other = (policy - np.float64(reference).sum(-1, where=where)).T
    return np.logaddexp(0, beta * other - beta * preferred).mean()


def group_advantages(rewards):
    """`statistics` computes exactly, so the deviation of equal rewards is 0."""
    advantages = np.zeros(np.shape(rewards))
    for i, group in enumerate(np.float64(rewards).tolist()):
        if deviation := statistics.pstdev(group):
            advantages[i] = (np.array(group) - statistics.mean(group)) / deviation
    return advantages


def grpo_loss(hidden, kernel, labels, where, rewards, old, reference, temperature, clip, beta):
    probs = np.exp(token_log_probs(hidden, kernel, labels, temperature))
    objective = 0.0
    for i, advantage in np.ndenumerate(group_advantages(rewards)):
        if where[i].any():
            p, p_old, p_reference = (
                x[where[i]] for x in (probs[i], *np.exp(np.float64([old[i], reference[i]])))
            )
            clipped = np.clip(p / p_old, 1 - clip, 1 + clip)
            surrogate = np.minimum(p / p_old * advantage, clipped * advantage)
            kl = p_reference / p - np.log(p_reference / p) - 1
            objective += (surrogate - beta * kl).mean()
    return -objective / rewards.size
