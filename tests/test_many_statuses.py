"""Columns with dozens of statuses, such as shops or error codes."""

import numpy as np
import pandas as pd
import pytest

import plait
from plait.learn.regression import missing, multinomial
from plait.learn.regression.multinomial import Multinomial, one_hot
from plait.learn.regression.score_test import Score
from plait.learn.regression.screening import Stepwise
from plait.learn.select.forecast.screen import CoarseScreen, Residuals, Screen
from plait.learn.select.impute.holes import column_holes
from plait.learn.select.links import scan, shortlist
from plait.model.history import contrasts

SIZE = 30
LABELS = np.array([f"code {status}" for status in range(SIZE)])


def noisy(codes, fidelity, rng):
    return np.where(rng.random(len(codes)) < fidelity, codes, rng.integers(SIZE, size=len(codes)))


def holes_in(table, column, rng):
    holes = rng.random(len(table)) < 0.15
    return table.assign(**{column: table[column].mask(holes)}), holes


@pytest.mark.parametrize(("rows", "steps", "renamed"), [(400, 0, 0), (1500, 1, 1), (1500, -2, 1)])
def test_a_hole_is_filled_from_a_column_that_echoes_it(rows, steps, renamed):
    rng = np.random.default_rng(rows + steps)
    source, others = rng.integers(SIZE, size=(2, rows))
    names = rng.permutation(LABELS) if renamed else LABELS
    echo = names[noisy(np.roll(source, steps), 0.8, rng)]
    table = pd.DataFrame({"source": LABELS[source], "echo": echo, "other": LABELS[others]})
    holed, holes = holes_in(table, "echo", rng)
    filled = plait.fill(holed)
    right = (filled.to_table()["echo"] == echo)[holes].mean()
    assert right > 0.7  # the best possible is 0.81
    assert filled.score.accuracy == pytest.approx(right, abs=0.1)


def test_a_number_and_a_flag_are_filled_from_a_column_of_many_statuses():
    rng = np.random.default_rng(0)
    shop, levels = rng.integers(SIZE, size=1500), 3 * rng.normal(size=SIZE)
    price = levels[shop] + rng.normal(size=1500)
    table = pd.DataFrame({"shop": LABELS[shop], "price": price, "open": shop % 2 == 0})
    holed, holes = holes_in(table[["shop", "price"]], "price", rng)
    assert (plait.fill(holed).to_table()["price"] - price)[holes].abs().mean() < 0.9  # at best 0.8
    holed, holes = holes_in(table[["shop", "open"]].astype(str), "open", rng)
    assert (plait.fill(holed).to_table()["open"] == table["open"].astype(str))[holes].all()


def test_a_copy_that_fails_together_with_its_source_does_not_flatter_the_score():
    rng = np.random.default_rng(1)
    source = rng.integers(SIZE, size=1500)
    table = pd.DataFrame({"source": LABELS[source], "copy": LABELS[source]})
    table[rng.random(1500) < 0.15] = None
    assert plait.fill(table).score.log_loss == pytest.approx(np.log(SIZE), abs=0.05)


def test_unrelated_columns_do_not_make_a_fill_confident():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(LABELS[rng.integers(SIZE, size=(400, 25))])
    holes = rng.random(table.shape) < 0.1
    assert plait.fill(table.mask(holes)).to_numpy()[holes].max(1).mean() < 2.5 / SIZE


def test_a_coarse_screen_gives_the_best_features_their_whole_score():
    rng = np.random.default_rng(3)
    codes = rng.integers(SIZE, size=(60, 400))
    *blocks, counts = (
        (own == np.arange(SIZE)[:, None]).astype(np.float32)
        for own in (*codes, noisy(rng.permutation(SIZE)[codes[41]], 0.5, rng))
    )
    residuals = [Residuals.of(counts, np.full_like(counts, 1 / SIZE), np.ones(400, bool))]
    (whole,), (coarse,) = (
        Screen(blocks).scores(residuals),
        CoarseScreen(blocks, 4).scores(residuals),
    )
    assert coarse.evidence().argmax() == whole.evidence().argmax() == 41
    assert coarse.evidence()[41] == pytest.approx(whole.evidence()[41], rel=1e-4)


def test_a_regression_stays_exact_once_copies_of_a_wide_group_have_left_it():
    rng = np.random.default_rng(4)
    codes = rng.integers(SIZE, size=400)
    groups = [(codes % size == np.arange(1, size)[:, None]) * 1.0 for size in (30, 15, 30, 10)]
    outcomes = groups[0][:1] + rng.normal(size=(1, 400))
    fit, plain = Stepwise(groups, outcomes), Stepwise(groups, outcomes)
    for slot in 0, 1, 2, 3, 0, 3, 2:
        fit.toggle(slot)
    plain.toggle(1)
    np.testing.assert_allclose(fit.swept, plain.swept, atol=1e-8)


@pytest.mark.filterwarnings("error")
def test_a_link_to_an_exact_copy_is_found_with_no_rounding_error():
    rng = np.random.default_rng(5)
    numbers = rng.integers(40, size=400)
    echo = pd.Series(np.roll(numbers, 1)).map("s{}".format).mask(rng.random(400) < 0.65)
    links = plait.fit(pd.DataFrame({"number": numbers * 1.0, "echo": echo})).links
    assert links[["source", "target", "lag"]].to_numpy().tolist() == [["number", "echo", 1]]


def test_a_sketch_of_the_sources_finds_the_links_that_all_their_columns_do(monkeypatch):
    rng = np.random.default_rng(6)
    codes = rng.integers(SIZE, size=(8, 1500))
    for source, lag in enumerate((1, 2, 3)):
        codes[4 + source] = rng.permutation(SIZE)[noisy(np.roll(codes[source], lag), 0.8, rng)]
    table, blended = pd.DataFrame(LABELS[codes.T]), []
    whole = plait.fit(table).links
    monkeypatch.setattr(shortlist, "SCAN_OPERATIONS", 0)
    monkeypatch.setattr(scan, "_RESCORED", 3)
    rescored = scan._rescored
    monkeypatch.setattr(scan, "_rescored", lambda *given: blended.append(1) or rescored(*given))
    for links in whole, plait.fit(table).links:
        found = links.sort_values("lag")[["source", "target", "lag"]].to_numpy().tolist()
        assert found == [[0, 4, 1], [1, 5, 2], [2, 6, 3]]
        assert links.strength.to_numpy() == pytest.approx(0.8, abs=0.03)
    assert blended


@pytest.mark.parametrize("least", [-np.inf, 2000, np.inf])
def test_holes_in_blocks_get_the_means_of_plain_em_however_they_are_grouped(least, monkeypatch):
    rng = np.random.default_rng(7)
    values = rng.normal(size=(12, 12)) @ rng.normal(size=(12, 300)) + rng.normal(3, 1, (12, 300))
    holes = (rng.random((4, 300)) < 0.25).repeat(3, 0)
    filled, spread = np.where(holes, 3, values), np.zeros((12, 12))
    monkeypatch.setattr(missing, "_COMMON_PRODUCTS", least)
    monkeypatch.setattr(missing, "_MAX_ROUNDS", 40)
    monkeypatch.setattr(missing, "_SETTLED", 0)
    found = missing.conditional_means(filled, holes)
    for _ in range(40):
        mean, covariance = filled.mean(1), np.cov(filled, bias=True) + spread / 300
        spread[:] = 0
        for row, out in zip(filled.T, holes.T, strict=True):
            slopes = np.linalg.solve(covariance[~out][:, ~out], covariance[~out][:, out]).T
            row[out] = mean[out] + slopes @ (row - mean)[~out]
            spread[np.ix_(out, out)] += covariance[out][:, out] - slopes @ covariance[~out][:, out]
    np.testing.assert_allclose(found, filled, atol=0.02)


def test_a_rough_score_is_near_the_whole_one_of_features_that_are_not_scored_again():
    rng = np.random.default_rng(8)
    *blocks, counts = one_hot(rng.integers(SIZE, size=(41, 900)), SIZE)
    blocks = [contrasts(SIZE).T @ block for block in blocks]
    residuals = [Residuals.of(counts, np.full_like(counts, 1 / SIZE), rng.random(900) < 0.7)]
    (whole,), (rough,) = (s.scores(residuals) for s in (Screen(blocks), CoarseScreen(blocks, SIZE)))
    np.testing.assert_allclose(rough, whole, rtol=0.02)


def test_a_regression_on_many_statuses_reaches_its_optimum_in_few_steps(monkeypatch):
    rng = np.random.default_rng(9)
    source = rng.integers(SIZE, size=6000)
    counts = one_hot(rng.permutation(SIZE)[noisy(source, 0.3, rng)], SIZE)
    problem = one_hot(source, SIZE).T, counts
    quick = Multinomial(*problem).fit(1.0, 0.3)
    monkeypatch.setattr(multinomial, "MANY_STATUSES", SIZE)
    monkeypatch.setattr(multinomial, "_CACHED", counts.size)
    plain = Multinomial(*problem).fit(1.0, 0.3)
    assert quick.converged and quick.history[-1] < plain.history[-1] + 2
    assert 2 * len(quick.history) < len(plain.history)


@pytest.mark.parametrize("width", [2, 2 * SIZE])
def test_sums_by_fold_and_key_are_those_of_a_loop(width):
    rng = np.random.default_rng(10)
    known = rng.random(200) < 0.8
    holes = column_holes(known, ~known, rng.integers(3, size=200), 3, np.array([0, 200]))
    key, values = rng.integers(5, size=200), rng.random((known.sum(), width))
    expected = np.zeros((4, 5, width))
    for fold, own, row in zip(holes.folds, key, values, strict=False):
        expected[fold, own] += row
    np.testing.assert_allclose(holes.sums_by(key, values)[0], expected)


def links_between(codes):
    links = plait.fit(pd.DataFrame(np.char.add("code ", codes.astype(str)))).links
    return {(a, b) for a, b in zip(links.source, links.target, strict=True) if a != b}


@pytest.mark.parametrize(("rows", "size", "share"), [(1000, 50, 0.5), (3000, 50, 0.2)])
def test_a_link_is_found_with_about_a_row_for_each_pair_of_statuses(rows, size, share):
    rng = np.random.default_rng(rows)
    codes, names = rng.integers(size, size=(rows, 3)), rng.permutation(size)
    codes[1:, 1] = np.where(rng.random(rows - 1) < share, names[codes[:-1, 0]], codes[1:, 1])
    assert links_between(codes) == {(0, 1)}


@pytest.mark.parametrize(("rows", "size", "hold"), [(500, 8, 3), (500, 8, 24), (3000, 16, 29)])
def test_independent_sites_that_hold_each_status_for_a_set_time_have_no_links(rows, size, hold):
    rng = np.random.default_rng(1)
    columns = [rng.integers(size, size=rows).repeat(hold)[phase:][:rows] for phase in range(5)]
    assert not links_between(np.transpose(columns))


def test_agreement_is_the_sum_over_pairs_of_distant_rows():
    rng = np.random.default_rng(0)
    others, group, noise = (rng.normal(size=(columns, 40)) for columns in (3, 4, 5))
    fit = Stepwise([others, group], noise + rng.normal(size=(5, 4)) @ group)
    fit.toggle(0), fit.toggle(1)
    group, others = fit.partialled(1), fit.values[:3]
    score = Score.whitened(fit.swept[fit.span(1), fit.outcomes].T @ group, fit.residuals(), 33)
    alike, shared = (np.linalg.pinv(values) @ values for values in (group, others))
    same = score.residuals.T @ score.residuals
    sizes = same.diagonal() * 40 / 37
    opposed = (shared + 1 / 40) * np.maximum(np.sqrt(np.outer(sizes, sizes)), sizes.mean())
    far = abs(np.subtract.outer(range(40), range(40))) > 4
    terms = (alike * np.where(far, same, -opposed)).sum(1)
    variance = max(40 * terms.var(), 5 * terms.reshape(5, 8).sum(1).var())
    expected = terms.sum() / np.sqrt(2 * variance)
    assert score.agreement(group, others) == pytest.approx(expected, rel=1e-3)
