import pytest
import torch
from support import accuracy_on, digits, make, taught, tiny_scholar

from gr_framework import Scholar, ScholarError


def classifier(*tasks, **options):
    return taught(tiny_scholar(make("generator", "vae", **options), [], "bayes"), *tasks)


def held_out(*labels):
    return torch.tensor(digits(*labels, each=4, part="test")[0]) / 255


def test_importance_sampling_agrees_with_integration_over_the_code():
    vae = classifier((0, 1), latent=1, importance_samples=3000, steps=20).generator
    x, z = held_out(0, 1), torch.linspace(-8, 8, 2001)
    log_prior = torch.distributions.Normal(0, 1).log_prob(z) + (z[1] - z[0]).log()
    for condition in 0, 1:
        logits = vae.decoders(z[:, None], condition).flatten(1)
        log_rows = x.flatten(1) @ logits.T - torch.nn.functional.softplus(logits).sum(1)
        exact = (log_rows + log_prior).logsumexp(1)
        torch.testing.assert_close(vae.log_likelihood(x)[:, condition], exact, atol=0.1, rtol=0)


def test_a_score_depends_on_neither_chance_nor_batch_mates_nor_later_tasks(tmp_path):
    scholar, x = classifier((0, 1)), held_out(0, 1, 2)
    scores = scholar.generator.log_likelihood(x)
    torch.testing.assert_close(scholar.generator.log_likelihood(x[5:6]), scores[5:6])
    scholar.save(tmp_path)
    assert torch.equal(taught(Scholar.load(tmp_path), (2,)).generator.log_likelihood(x)[:, :2], scores)


def test_it_classifies_samples_and_forgets():
    scholar = classifier((0,), (1, 2), steps=60, lr=2e-2, batch_size=16)
    assert accuracy_on(scholar, 0, 1, 2) > 0.8
    scholar.forget([1])
    assert accuracy_on(scholar, 0, 2) > 0.9
    assert scholar.predict(scholar.sample(6)) == [0, 0, 0, 2, 2, 2]


def test_a_vae_that_was_trained_for_replay_gives_no_likelihood():
    with pytest.raises(ScholarError, match="--solver bayes"):
        taught(tiny_scholar("vae"), (0, 1)).generator.log_likelihood(held_out(0))
