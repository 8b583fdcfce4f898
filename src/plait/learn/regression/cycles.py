"""Which cycles a table may have: those that its dates span, or one that its spectrum shows."""

import numpy as np
from scipy import fft
from scipy.special import ndtri

from plait.learn import settings
from plait.learn.regression.score_test import spectra
from plait.model.features import AnyFeature, Calendar, Product
from plait.model.history import History, Rows, history_of
from plait.ragged import owners, places_within, starts_of

_LONGEST_PERIOD = 400  # steps: a year of days fits
_SHORT_PERIODS = 99  # a longer one has too many harmonics for their sum to stand out
_FEWEST_CYCLES = 4  # in a sequence; with fewer, a cycle cannot be told from drift
_FEWEST_SPIKES = 8  # fewer can fall on one phase by chance
_SPIKE = 1.5  # standard deviations, which any status with a share under 0.3 passes
_FALSE_PERIOD = 1e-3  # the chance of a period in a table that has none
_BAND = 65  # neighbouring frequencies, whose median is the background
_HARMONIC_PENALTY = 2.0  # twice the power that a harmonic has by chance, as in AIC
# Of a line's power, what the window spreads as far as the next harmonic of the longest period.
_LEAKAGE = 1e-4
_SHORTEST_ECHO = 16  # steps; a shorter period comes round often enough to show as lines
_FEWEST_ECHOES = 3  # cycles: any two bursts are some distance apart
_MOST_ECHO_STEPS = 1 << 15
_PADDING = 32  # so that a period is right to a small part of a cycle over the whole table
_ZOOM = 8  # of that padding, the part that is computed only around the peak
_SPECTRUM_ROWS, _SPECTRUM_COLUMNS = 16_384, 16
_MOST_SEQUENCES, _MOST_STEPS, _MOST_COLUMNS = 16, 4096, 32  # more would only cost time


def calendar_features(table: Rows | History) -> dict[str, AnyFeature]:
    """The cycles that the dates resolve and that come round often enough, by a name for users."""
    times = history_of(table).table.times
    dates = np.unique(times[~np.isnat(times)]) if times is not None else ()
    if len(dates) < 3:
        return {}
    days = np.diff(dates) / np.timedelta64(1, "D")
    step, span = float(np.median(days)), float(days.sum())
    features: dict[str, AnyFeature] = {}
    if step <= 0.5 and span >= 2:
        features["hour"] = Calendar("hour", min(round(0.5 / step), 6))
    if step <= 1 and span >= 13:
        features["weekday"] = Calendar("weekday")
    if step <= 0.5 and span >= 9:
        hour = Calendar("hour", min(round(0.5 / step), 4))
        features["hour by weekday"] = Product(hour, Calendar("weekend"))
    if step <= 184 and span >= 540:
        features["season"] = Calendar("season", 3 if step < 27 else max(round(183 / step), 1))
    return features


def find_period(table: Rows | History, pulses: bool = True) -> int | None:
    """The number of steps after which some columns repeat, or None.

    Args:
        pulses: Whether to look, too, for a long period that shows only as one column's spikes.
    """
    history = history_of(table)
    starts = history.table.starts
    longest = np.argsort(-np.diff(starts), kind="stable")[:_MOST_SEQUENCES]
    lengths = np.minimum(np.diff(starts)[longest], _MOST_STEPS)
    ends = starts[longest + 1][2 * lengths > lengths.max(initial=0)]
    steps = int(lengths[: len(ends)].min(initial=_MOST_STEPS))
    if not len(ends) or steps < 8 * _FEWEST_CYCLES:
        return None
    white = _whitened(_series(history)[:, ends[:, None] + np.arange(-steps, 0)])
    return _period_of_lines(white) or (_period_of_pulses(white[:, 0]) if pulses else None)


def finest_period(news: np.ndarray, longest: int) -> float:
    """That of the strongest line in `(series, steps)` values, which need not be whole."""
    news = news[-_SPECTRUM_COLUMNS:, :_SPECTRUM_ROWS]
    steps = news.shape[1]
    size = 1 << (_PADDING * steps).bit_length()
    power = spectra(np.pad(news, ((0, 0), (0, size // _ZOOM - steps)))).sum(0)
    power[: size // _ZOOM // longest + 1] = 0
    near = (_ZOOM * power.argmax() + np.arange(-_ZOOM // 2, _ZOOM // 2 + 1)).clip(1, size // 2)
    waves = news @ np.exp(-2j * np.pi / size * np.outer(np.arange(steps), near))
    return size / int(near[np.square(np.abs(waves)).sum(0).argmax()])


def find_line(news: np.ndarray) -> float | None:
    """The period of a line that stands far above the flat spectrum of some innovations."""
    steps = min(news.shape[1], _SPECTRUM_ROWS)
    longest = min(steps // (2 * _FEWEST_CYCLES), _LONGEST_PERIOD)
    if longest < _FEWEST_CYCLES:
        return None
    power = spectra(news[:, :steps]).sum(0)[steps // longest + 1 :]
    # The series may all be alike, and the power is then exponential.
    stands_out = power.max() > np.median(power) * np.log2(steps / _FALSE_PERIOD)
    return finest_period(news, longest) if stands_out else None


def find_echo(news: np.ndarray) -> int | None:
    """The period after which `(series, steps)` innovations repeat, however long and rare it is.

    The series' autocovariances are summed, so that a pulse shows if many have it, even at different
    phases. It must show both at the odd and at the even multiples of the period.
    """
    news = news[:, -_MOST_ECHO_STEPS:]
    steps = news.shape[1]
    periods = np.arange(_SHORTEST_ECHO, steps // _FEWEST_ECHOES + 1)
    if not len(periods):
        return None
    sums, pairs = _lagged_sums(news), steps - np.arange(steps)
    # Bursts and holes make some lags noisier. Most hold no echo, and so give the scale.
    noise = _lagged_sums(np.square(news))
    noise = noise.clip(1e-5 * noise[0] + 1e-30)  # above the transform's rounding
    noise *= (
        np.median((np.square(sums) / noise)[noise > noise.mean() / 10]) / ndtri(0.75) ** 2 + 1e-30
    )
    counts = (steps - 1) // periods
    multiples = places_within(counts) + 1
    lags, groups = multiples * periods.repeat(counts), 2 * owners(starts_of(counts)) + multiples % 2
    totals, sizes, variances = (
        np.bincount(groups, v[lags]).reshape(-1, 2) for v in (sums, pairs, noise)
    )
    scores, means = totals.sum(1) / np.sqrt(variances.sum(1)), totals / sizes
    scores[means.min(1) < means.max(1) / 3] = 0
    found = scores.max() > -ndtri(_FALSE_PERIOD / len(periods))
    return int(periods[scores.argmax()]) if found else None


def wandering_period(values: np.ndarray, steps: int) -> float | None:
    """That of the first of the centred `(series, rows)` which swings to its opposite, if any.

    Args:
        steps: The length of a sequence.
    """
    longest = min(steps // _FEWEST_CYCLES, _LONGEST_PERIOD)
    for series in values[:, :_SPECTRUM_ROWS]:
        sums = _lagged_sums(series[None])[: longest + 1]
        half = int(sums[: longest // 2 + 1].argmin())
        if sums[half] < -settings.OSCILLATION * sums[0]:
            # A broad peak's periodogram is ragged, so it is smoothed by a window of a few cycles.
            window = np.linspace(1, 0, min(2 * _FEWEST_CYCLES * half, len(sums)))
            size = _PADDING * len(window)
            power = fft.rfft(sums[: len(window)] * window, size).real
            lowest = size // (4 * half)
            return size / (lowest + int(power[lowest:].argmax()))
    return None


def _lagged_sums(values: np.ndarray) -> np.ndarray:
    """For each lag, the products of `(series, steps)` values so far apart, summed."""
    steps = values.shape[1]
    size = fft.next_fast_len(2 * steps, real=True)
    return fft.irfft(spectra(np.pad(values, ((0, 0), (0, size - steps)))).sum(0), size)[:steps]


def _period_of_lines(white: np.ndarray) -> int | None:
    """A series counts if its periodogram has a line far above the neighbouring frequencies, which
    drift and long memory do not give. The period is the one whose harmonics hold the most power."""
    power, steps = _relative_power(white), white.shape[2] + 1
    periods = np.arange(2, min(steps // _FEWEST_CYCLES, _LONGEST_PERIOD) + 1)
    # The background is itself an estimate, which fattens the exponential tail.
    evidence = np.log(max(len(power), 1) * steps / _FALSE_PERIOD)
    band = min(_BAND, steps // 2) / 4
    least = band * np.expm1(evidence / band) / white.shape[1] ** 0.5
    # A short period may spread its power over several lines, none of which is enough by itself.
    short = _gains(power, periods[:_SHORT_PERIODS]).max(1)
    lines = power[np.maximum(power.max(1), short) > least]
    if not len(lines):
        return None
    # The cap keeps the skirts of one strong line from counting as further harmonics.
    (gains,) = _gains(np.minimum(lines, 10 * np.sqrt(lines)).mean(0, keepdims=True), periods)
    return int(periods[gains.argmax()]) if gains.max() > evidence else None


def _period_of_pulses(white: np.ndarray) -> int | None:
    """A long period at one phase of which a series has too many spikes for chance.

    Each phase samples all stretches alike, so drift and storms only make the test stricter.
    """
    count, steps = white.shape
    periods = range(_SHORT_PERIODS + 1, min(steps // _FEWEST_SPIKES, _LONGEST_PERIOD) + 1)
    if not count or not periods:
        return None
    spikes = np.abs(white) > _SPIKE * white.std(1, keepdims=True)
    padded = np.pad(spikes.view(np.uint8), ((0, 0), (0, _LONGEST_PERIOD)))
    cycles = -(steps // -np.array(periods))
    most = [
        padded[:, : n * period].reshape(count, n, period).sum(1, np.uint8).max(1)
        for n, period in zip(cycles.tolist(), periods, strict=True)
    ]
    usual = spikes.mean(1).clip(1 / steps, 1 - 1 / steps)
    shares = np.clip(most / cycles[:, None], usual, 1 - 1e-9)
    # Chernoff's bound on the log of the binomial tail.
    rates = shares * np.log(shares / usual) + (1 - shares) * np.log((1 - shares) / (1 - usual))
    evidence = cycles * rates.max(1)
    found = evidence.max() > np.log(count * sum(periods) / _FALSE_PERIOD)
    return periods[evidence.argmax()] if found else None


def _gains(power: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """`(series, periods)`: the power of each period's harmonics, less a penalty for each."""
    harmonics = (places_within(periods // 2) + 1) / periods.repeat(periods // 2)
    lines = power[:, np.rint(harmonics * 2 * (power.shape[1] - 1)).astype(int)]
    return np.add.reduceat(lines - _HARMONIC_PENALTY, starts_of(periods // 2)[:-1], 1)


def _series(history: History) -> np.ndarray:
    """`(series, rows)`: the ranks of numeric sites, and the first contrasts of the others."""
    sites = len(history.table.schema.sites)
    chosen = np.unique(np.linspace(0, sites - 1, _MOST_COLUMNS).round().astype(int)).tolist()
    return np.vstack(
        [
            history.scores(site, True) if history.has_numbers(site) else history.statuses(site)[:2]
            for site in chosen
        ]
    )


def _whitened(series: np.ndarray) -> np.ndarray:
    """Those of `(series, sequences, steps)` that vary enough, less their first-order memory."""
    series = series[series.std(2).max(1, initial=0) > 1e-4]
    squares = np.square(series := series - series.mean(2, keepdims=True))
    series = series[squares.sum((1, 2)) ** 2 > _FEWEST_SPIKES * np.square(squares).sum((1, 2))]
    before, after = series[..., :-1], series[..., 1:]
    slopes = (before * after).sum((1, 2)) / (np.square(before).sum((1, 2)) + 1e-9)
    return after - np.maximum(slopes, 0)[:, None, None] * before


def _relative_power(white: np.ndarray) -> np.ndarray:
    """The periodogram over its local level, which whitening has made smooth: 1 on average."""
    steps = white.shape[2] + 1
    padding = 4  # so that a line between two frequencies keeps its height
    size = 1 << (padding * steps - 1).bit_length()
    power = np.square(np.abs(np.fft.rfft(white * np.hanning(steps - 1), size))).mean(1)
    bands = np.array_split(np.arange(power.shape[1]), max(steps // (2 * _BAND), 1))
    centres = [band.mean() for band in bands]
    levels = np.array([np.median(power[:, band[::padding]], 1) for band in bands]).T
    levels /= np.log(2) if white.shape[1] == 1 else 1 - 1 / (3 * white.shape[1])
    for spectrum, level in zip(power, levels, strict=True):
        background = np.interp(np.arange(len(spectrum)), centres, level)
        spectrum /= np.maximum(background, _LEAKAGE * spectrum.max()) + 1e-6
    power[:, : _FEWEST_CYCLES * size // steps - 1] = 0
    return power
