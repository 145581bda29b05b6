import copy
import pkgutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import curve_fit
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from hpcml.experiment.variants import Model
from hpcml.models import eof, forest, lasso, nls, nnet
from hpcml.models.small import WithinChannelNorm
from hpcml.models.table import MODELS
from hpcml.tasks.events import shallow
from hpcml.training import devices
from hpcml.training.fast import layers
from hpcml.training.replicas import Replicas

ROWS = MODELS["events"]
PUBLISHED_PARAMETERS = {
    "logreg": 6_146,
    "simple": 264_674,
    "lenet": 428_072,
    "cifar": 81_378,
    "alexnet": 56_876_418,
    "allcnn": 1_368_194,
    "resnet": 272_738,
    "densenet": 1_016_130,
    "googlenet": 10_172_034,
}


@pytest.fixture(autouse=True)
def one_blas_thread():
    """As in a run. On a busy machine, more make these small fits many times slower."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.is_network])
def test_networks_have_the_published_size_and_tuning_keeps_their_gradients(name):
    torch.manual_seed(0)
    plain = pkgutil.resolve_name(ROWS[name].code)(3).eval()
    assert sum(parameter.numel() for parameter in plain.parameters()) == PUBLISHED_PARAMETERS[name]

    tuned = devices.prepare(copy.deepcopy(plain), torch.device("cpu"), "fp32", Replicas())
    assert tuned.state_dict().keys() == plain.state_dict().keys()
    size = int(ROWS[name].resolution)
    x = torch.randn(2, 3, size, size)
    outputs = plain(x), tuned(x.contiguous(memory_format=torch.channels_last))
    assert outputs[0].shape == (2, 2)
    torch.testing.assert_close(*outputs, rtol=1e-3, atol=1e-4)
    for output in outputs:
        output[:, 0].sum().backward()
    for one, other in zip(plain.parameters(), tuned.parameters(), strict=True):
        if other.requires_grad:
            assert (one.grad - other.grad).norm() <= 1e-2 * one.grad.norm()  # a ReLU near zero may flip


def test_fast_response_norm_equals_torchs():
    x = (100 * torch.randn(2, 9, 4, 4, dtype=torch.float64)).requires_grad_()
    outputs = [kind(5)(x) for kind in (torch.nn.LocalResponseNorm, layers.LocalResponseNorm)]
    torch.testing.assert_close(*outputs)
    incoming = torch.randn_like(x)
    torch.testing.assert_close(*(torch.autograd.grad(output, x, incoming) for output in outputs))


def test_within_channel_norm_by_hand():
    found = WithinChannelNorm()(torch.full((1, 1, 3, 3), 100.0))[0, 0]
    assert [found[1, 1], found[0, 0]] == pytest.approx([100 / 1.5**0.75, 100 / (1 + 0.5 * 4 / 9) ** 0.75])


def logistic_data(cases=600, features=8, bias=-0.5):
    random = np.random.default_rng(0)
    x = random.normal(size=(cases, features))
    return x, (random.random(cases) < expit(2 * x[:, 0] - x[:, 1] + bias)).astype(float), np.arange(cases) // 20


def test_the_stored_forest_predicts_as_scikit_learns():
    x, y, blocks = logistic_data()
    arrays = forest.fit(x[:400], y[:400], blocks=blocks, seed=3, trees=30)
    expected = RandomForestClassifier(30, random_state=3).fit(x[:400], y[:400]).predict_proba(x)[:, 1]
    np.testing.assert_allclose(forest.predict(arrays, x), expected)


def test_lasso_finds_the_two_features_that_matter():
    x, y, blocks = logistic_data(2000, 40)
    arrays = lasso.fit(x, y, blocks=blocks, seed=0)
    weight = arrays["weight"]
    assert np.argsort(-np.abs(weight))[:2].tolist() == [0, 1]
    assert (weight[2:] == 0).mean() > 0.5
    # At an L1 optimum, the likelihood pulls on every active weight with one force, and on the others with less.
    pull = (y - lasso.predict(arrays, x)) @ x
    np.testing.assert_allclose(pull[weight != 0], pull[0] * np.sign(weight[weight != 0]), rtol=0.05)
    assert np.abs(pull[weight == 0]).max() < pull[0]


def test_nls_agrees_with_levenberg_marquardt():
    x, y, blocks = logistic_data(features=2)
    arrays = nls.fit(x, y, blocks=blocks, seed=0, penalty=0)
    expected, _ = curve_fit(lambda x, a, b, c: expit(x @ [a, b] + c), x, y, p0=[0, 0, 0])
    np.testing.assert_allclose([*arrays["weight"], *arrays["bias"]], expected, atol=1e-2)


def test_nnet_learns_what_no_linear_model_can():
    x = np.random.default_rng(0).normal(size=(600, 2))
    y = (x[:, 0] * x[:, 1] > 0).astype(float)
    arrays = nnet.fit(x[:400], y[:400], blocks=np.arange(400), seed=0, penalty=0.3)
    assert roc_auc_score(y[400:], nnet.predict(arrays, x[400:])) > 0.97


def test_nnet_with_more_features_than_samples():
    x, y, blocks = logistic_data(400, 3)
    wide = x @ np.random.default_rng(1).normal(size=(3, 300))
    arrays = nnet.fit(wide[:150], y[:150], blocks=blocks[:150], seed=0, penalty="search")
    best = roc_auc_score(y[150:], 2 * x[150:, 0] - x[150:, 1])
    assert roc_auc_score(y[150:], nnet.predict(arrays, wide[150:])) > best - 0.02


def with_eigenvalues(eigenvalues, samples=200):
    noise = np.random.default_rng(0).normal(size=(samples, len(eigenvalues)))
    return np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt((samples - 1) * np.array(eigenvalues))


def test_eofs_agree_with_scikit_learn():
    x = 5 + with_eigenvalues([9, 4, 2, 1]) @ np.random.default_rng(1).normal(size=(4, 12))
    centre, patterns = eof.fit(x, 3)
    np.testing.assert_allclose((x - centre) @ patterns, PCA(3).fit_transform(x), atol=1e-8)


def test_truncation_rules():
    # North's error is a tenth of each eigenvalue here; the authors' is sqrt(2/8) = 0.5 throughout.
    x = with_eigenvalues([100, 50, 20, 19, 5, 1, 0.9, 0.1])
    assert [eof.fit(x, rule)[1].shape[1] for rule in ("north", "authors")] == [3, 6]


@pytest.mark.parametrize("name", ["lasso", "tree", "nnet", "nls-eof"])
def test_oversampled_shallow_methods_keep_the_true_frequency(name):
    x, y, blocks = logistic_data(4000, 4, bias=-3)
    images = x.reshape(-1, 2, 1, 2)
    model = Model(name, name, ROWS[name], ["a", "b"], dict(ROWS[name].defaults))
    model = replace(model, settings=model.settings | {"oversample": True} | ({"eofs": 2} if "eof" in name else {}))
    shards = SimpleNamespace(read=lambda rows, variables: images[rows], y=y, days=np.arange(4000), calendar="standard")
    arrays = shallow.fit(model, shards, np.arange(1500), blocks[:1500], 0)
    predicted = shallow.predict(model, shards, arrays, images[1500:], shards.days[1500:], 0)
    assert predicted["mean"].mean() == pytest.approx(y.mean(), rel=0.2)
