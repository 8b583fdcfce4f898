"""The statistical constants of the learners, each with its reason."""

# Bayesian networks

# Jeffreys' prior on each row. BDeu, which thins the prior as a table grows, missed weak links.
STRUCTURE_PSEUDO_COUNT = 0.5
# Prior odds of 1 to √variables for a link, so that false ones stay few as the candidates multiply.
LINK_PENALTY_PER_LOG_VARIABLE = 0.5
# Nats: a Switch replaces a table at odds of 20 to 1, the usual bar for strong evidence.
SWITCH_PENALTY = 3.0
# The score alone also drops effects that are weak but real. At this level a Switch of a few
# branches seldom keeps a parent by chance.
SWITCH_TEST_LEVEL = 0.01
# For each status, from rows that are nearly certain to those close to their prior's centre.
TABLE_PSEUDO_COUNTS = (0.02, 0.7, 1.5, 4.0)
# That a row repeats another of its table. From 0.4 to 1.5 the held-out scores are level.
TABLE_REPEAT_ODDS = 0.5
# Draws of each hole: five leave a fifth of one draw's noise in the counts.
IMPUTATIONS = 5
# Of structural EM: those that favour new links, and the most in all. More change no link of note.
EAGER_ROUNDS, STRUCTURE_ROUNDS = 2, 8
# Random starts of `BayesNet.fit` with a hidden variable, whose flat tables EM would never leave.
HIDDEN_VARIABLE_RESTARTS = 4

# EM

# Imagined cases in each row of probabilities, spread evenly. Any amount keeps new data possible.
# Half a case costs the fitted data at most half a nat a row, and moves no probability by a
# standard error.
PRIOR = 0.5
# Of a transition's log-odds for each standard deviation of an input, for each imagined case. Under
# the default prior that is a standard deviation of 10, so only a perfect separation feels it.
SLOPE_PRECISION = 0.02
# Starts of `fit_hmm`, and by number of states how many suffice if they all reach one maximum.
# benchmarks/hidden_states.py measures what stopping early loses.
MOST_STARTS, AGREEING_STARTS = 24, {2: 3, 3: 6}
SAME_MAXIMUM = 0.5  # nats: no test could tell two fits that are so close apart
# For standard errors: a prior that lifts zeros off their boundary and moves nothing else.
LIFTING_PRIOR = 0.01
NEAR_MAXIMUM = 0.5  # nats: a fit so far below its maximum may be a standard error away from it
# The share of complete data's information below which a direction counts as not identified. It is
# ten times the error of the finite differences.
LEAST_INFORMATION = 1e-4
# Visits that are so much longer without durations suggest that the fit cut some in two or more.
OTHER_VISITS = 1.15
# Mixtures over sequences. Three of each of the four kinds of first guess.
MIXTURE_STARTS = 12
MIXTURE_DRAWN_CELLS = 10_000  # with fewer, the starts take about a second with the holes left open
MIXTURE_REDRAWS = 2  # each leaves only the holes' share of the blur that the first draw adds
MIXTURE_PARENTS = 6  # up to so many sites all read one another at first, which costs their square
MIXTURE_ROW_CASES = 50  # steps for each row of a full table, whose errors are then under 0.07

# Logs

# Nats by which the hours of alternate days must predict each other: odds of 20 to 1.
LOG_CYCLE_GAIN = 3.0
# A silence is an outage if it is over half as long as all the shorter gaps together. Among 50
# random gaps that has a chance near 1e-7, so a log may have one outage for each 50 events.
LOG_OUTAGE_SHARE, LOG_EVENTS_PER_OUTAGE = 0.5, 50
# The slowest delay screened fits this often in the log, so that it cannot pass for a trend.
LOG_DELAYS_IN_SPAN = 100
# The fastest is this quantile of the gaps, or the tick: fewer pairs of events could show no link.
LOG_SHORTEST_GAPS = 0.002
LOG_RUNGS = 14  # of the ladder of delays, a factor of 4 apart: from a millisecond to a day
LOG_TOLERANCE = 0.01  # nats, far below what moves a test
# Nats for a term to stay: the least that gives a p-value near 0.05 after the search over delays.
LOG_KEEP_GAIN = 3.0
# Half of that to be tried, since screening holds the delay and the other terms fixed.
LOG_ENTRY_SHARE = 0.5
# Past this many sources, a term needs the log of the ratio more to be tried. That holds the number
# of chance terms steady, and the false discovery rate raises the bar for a link by as much.
LOG_FEW_SOURCES = 25
# A term waits for the next round if the stronger ones have left it under this share of its gain.
LOG_GAIN_LEFT = 0.25
# Rounds of screening, and new terms in each. They bound the cost; more found no further links.
LOG_ROUNDS, LOG_ENTRANTS = 6, 16
LOG_CERTAIN = 1e-12  # a p-value that passes among a million tests, even if chance terms helped it
# A lone link, or a crowd of borderline ones, must pass at this share of alpha. So a log with only
# clear links, or with none, gets a false one about once in a hundred fits.
LOG_CLEAR_SHARE = 0.2
# Busy spells are believed if they show in a third of the sites, since rare sites cannot show
# them, or if they hold a hundredth of all events.
LOG_SPELL_SITES, LOG_SPELL_SHARE = 1 / 3, 0.01
# A storm must show in most sites. In fewer, its term is hiding links that reach past neighbours.
LOG_STORM_SITES = 0.5
# A placebo is the source moved by whole periods, and by so many delays that 2% of a true effect is
# left. It stands for the link if it takes half as many events, and differs by under three errors.
LOG_PLACEBO_DELAYS, LOG_PLACEBO_SHARE, LOG_PLACEBO_ERRORS = 4, 0.5, 3.0
# A link with under this share of its target's events seldom has enough to show a direction, so it
# is not set beside its mirror image. On two real logs, a quarter of those that failed were true.
LOG_MIRRORED_SHARE = 0.1
# Events after which warnings are checked, which give a chance to a few percent; and the nats that
# a correction must gain, well above the 4 of a 5% test since the moments' horizons overlap.
LOG_WARNING_MOMENTS, LOG_WARNING_GAIN = 4000, 10.0
# Nats for each squared effect of a correction, from nearly none to loose ones. The one that best
# predicts this last share of the replay is taken, to within a tolerance far below that gain.
LOG_WARNING_PENALTIES = 32.0, 8.0, 2.0, 0.5
LOG_WARNING_HELD_OUT, LOG_WARNING_TOLERANCE = 1 / 3, 0.3
# A track record lasts this many of the slowest delays, about a quarter of the log: long enough to
# span an entity's floods, and still able to follow a change.
LOG_RECORD_DELAYS = 25
# The events of a track record that the shared links may be worth. The first is the default: it lets
# chance move a hazard by 5% at most, yet yields to a flood of hundreds.
LOG_PRIOR_EVENTS = 100.0, 16.0, 4.0, 1.0
# The reverse of a link is an echo if it triggers under a third as many events, unless it follows
# one in ten of its source's. The ratio was chosen among 2, 3 and 4 on two real alarm logs.
LOG_ECHO_RATIO, LOG_FEEDBACK = 3, 0.1
# Forecasts

# The prior variances of coefficients, by kind of feature. The data moves each one, and on the
# tuning tables of docs/methods/forecasts.md a factor of 3 in any changes the loss by under 0.3%.
PRIOR_VARIANCES = {
    "last status": 2.0,
    "last status beside numbers": 0.3,
    "margin": 0.3,  # of the expected number from a cut
    "parent": 0.1,
    "clock": 0.05,
    "own past": 0.04,
    "others' memory": 0.04,
    "picked": 0.03,
    "others' statuses": 0.01,
    "stale": 0.1,
    "threshold": 1.0,
    "shared": 1.0,  # by all statuses
    # In the regression of a number, over the variance of its errors.
    "last level": 100.0,
    "own levels": 0.02,
    "cycle": 0.01,
    "others' levels": 0.003,
    "others' changes": 0.003,
    "others' means": 0.001,
}
# The guess counts as one coefficient in a kind's variance, and the kind as two in a feature's.
GUESS_WEIGHT, KIND_WEIGHT = 1.0, 2.0
# Nats. Held-out losses do not improve when a fit gets closer to its optimum than this.
ROUGH_TOLERANCE = 0.3
# Nats by which a richer rule must forecast better: it is dearer to use, and was picked from many.
RICHER_MARGIN = 2.0
# Akaike's criterion is a large-sample one. Where a site's whole loss is L nats, as when it has
# changed status only a few times, the margin grows by this over L.
SCARCE_NATS = 300.0
# The share of its loss that a site will give up to keep an influence rule, under which forecasts
# are exact and quick. Sampling them under any other rule costs about as much.
INFLUENCE_MARGIN = 0.005
# A source picked from n needs log odds of this times log n, plus 1. A full Bonferroni correction
# would be 1, but shrinkage makes a false parent cheap.
SCREEN_PENALTY = 0.5
# Prior odds against a lag are its square: most influence is quick, and old parents slow inference.
LAG_PENALTY = 2.0
# The share of a score's variance that is observed rather than supposed. It stops a few coincidences
# of rare statuses from counting as evidence, at some cost in power.
SANDWICH_SHARE = 0.75
# Other sites that a rule has as parents, for inference to sum over. Features read many more.
MOST_PARENTS = 6
# A product of two statuses is a term of the rule if it saves this share of the loss. Inference then
# sums over both, at several times the cost; a weaker one counts where its factors are known.
PAIR_SHARE = 0.02
# A source of a site's numbers is also a parent of its status if it adds this share of the errors'
# variance, which is a correlation of about 0.2.
NUMERIC_LEAD_SHARE = 0.05
# Nats for each row that an older status must gain as a parent of a site with numbers. Their
# regression reads older steps anyway, and each such parent multiplies the cost of inference.
OLD_PARENT_NATS = 0.01
# A row's weight in the regression of a number is 1 over this plus its squared recent volatility, in
# units of the usual. So calm spells are fitted too, but a stuck sensor's rows do not take over.
CALM_VARIANCE = 0.3
# The evidence for a jump at a best level: a χ² of 15, which chance gives about once in a hundred.
THRESHOLD_NATS = 5.5
# That a trait changes, or an absorbing status is left: new data that does so can still be scored.
NEVER = 1e-12


# The link test. `benchmarks/link_accuracy.py` and `benchmarks/false_links.py` score these.

ALPHA = 0.05  # the customary false discovery rate
NORMAL_95 = 1.959964  # standard errors to either end of the customary 95% interval
# Times alpha, the most that one link's own chance of being false may be: at the default, 30%.
LOCAL_RATE = 6
# Steps back that are searched unasked: a day of hours, if each lag leaves nine tenths of the rows.
HORIZON = 24
STEPS_PER_LAG = 10
# Parents a site. Past this the step-up rule could pass weaker links than are ever tested.
DENSEST = 8
# Screening is by plain least squares, which can understate a p-value this many times.
SCREEN_SLACK = 5
# Nats by which the scan, which ignores the other parents, may fall short of the screen.
SCAN_SLACK = 3.0
# A site's own past: three lags, and fading means at fourfold scales. A needless one costs a few
# degrees of freedom and a missing one costs power, so they enter far sooner than a link.
OWN_LAGS = 3
HALF_LIVES = (4, 16, 64)
MEMORY_LEVEL = 0.002
FEWEST_ROWS = 8  # below this, no test could pass
# The share of a site's steps that must follow a known one, for the others to be set aside.
FEWEST_PAIRS = 0.25
# Autocorrelations: above SLOW, a number's change holds news that its level hides; above SMOOTH,
# its changes are under 1% of its variance, which single precision sums badly.
SLOW = 0.9
SMOOTH = 0.995
# Between the levels of two numbers this persistent, a statistic has Dickey and Fuller's tail,
# whose 0.1% point is about this many times that of χ².
UNIT_ROOT = 0.97
UNIT_ROOT_INFLATION = 1.7
# Ranks replace numbers that sit at their minimum this often, as dry days do, or whose kurtosis
# says that a few rows would decide every test. Student's t with 4.5 degrees of freedom has 15.
FLOOR_SHARE = 0.25
HEAVY_TAILS = 15.0
LOG_GAIN = 0.05  # nats a step for which logarithms replace positive numbers; less is noise
FEWEST_GRADES = 4  # whole-number statuses from which a straight line saves many parameters
INPUT_KNOTS = 5  # of the broken line by which a numeric input acts; enough for a U or an S
NONLINEAR_WEIGHT = 0.25  # the prior odds of a curve against a line, between two amounts
BEND_WEIGHT = 0.05  # and of a U, which is rarer: so a line's p-value grows by only 4%
BEND_FOLLOWED = 0.5  # of a U's variance; columns that follow so much find it about as well
# A fitted probability is taken to be at least this part of what the site's own chain gives,
# since a linear model can put it at 0.
VARIANCE_FLOOR = 0.25
# Of a source's spread. Where the baseline explains it wholly, its penalty still leaves about 2e-4;
# one odd row in 100,000 leaves 3e-3.
LEAST_SPREAD_LEFT = 2e-3
# Estimated weights alone raise an observed variance this far above the model's.
DISPERSION_SLACK = 1.1
# The rows that a link weighs most seem this much noisier from its own effect, in a short table.
LEVERAGE_SLACK = 1.5
# Standard errors by which distant rows agree with no link, at most, where statuses are many and
# last, wander or cycle: the regression on a site's own past is then far from its large-sample form.
AGREEMENT_SLACK = 4.0
# Weights are used if Pearson's statistic is within this ratio of its expectation. Further off, the
# probabilities are not linear, and weights would favour the rows in which effects are least.
CALIBRATION = 1.3
FEWEST_FREQUENCIES = 10  # in a regressor; with fewer it is much like a trend or a cycle
FEWEST_CLUSTERS = 60  # sequences; a variance from fewer is off by a fifth, which costs real links
LATENT_WIDENING = 1.3  # an interval takes the hidden site as known; set by simulated coverage

# Baselines. A penalty is the χ² that each degree of freedom must bring; AIC's is 2.
CALENDAR_PENALTY = 2.0
LEVEL_PENALTY = 3.0
DRIFT_PENALTY = 4.0  # a sticky parent doubles a site's slow variation, and is no drift
# A term takes rows from every site, so it may take this part of the share of sites that need it.
BASELINE_COST = 0.2
KNOT_PENALTY = 1.5  # once a term is there. Under AIC's, since what is left of it makes links
BASELINE_LEVEL = 0.01  # the chance that any column passes a term by luck
BASELINE_SHARE = 0.26  # of the rows, the most that one term may fit: a level for three steps
FEWEST_CYCLES = 2  # with fewer, a cycle is drift
MOST_CYCLE_KNOTS = 288  # one for every five minutes of a day
PULSE_WIDTHS = (1, 5, 25)  # phases that are pooled to see where a faint pulse lies
# Of the news at a pulse's phases, what must recur. Two bursts that meet in five cycles give this.
PULSE_SHARE = 0.25
MOST_CYCLES = 4  # beyond the first, as a tide has; a wandering cycle would take ever more
CLOSEST_KNOTS = 40  # steps; faster drift is left to the fading means
# Times the root of the steps, the least spacing of knots. Their bias then keeps to a fixed part of
# a standard error, however long the table.
KNOT_SPACING = 2.0
JUMP_REACH = 20  # steps to either side that show a jump: half of the closest knots' spacing
LEADING_COLUMNS = 6  # of a site, that are searched for a baseline
# A baseline's leak is summed over this many steps, and doubled because the baseline hides half.
LEAK_REACH = 32
LEAK_FACTOR = 2.0

# Hidden common causes

# A factor must pass the largest eigenvalue of pure noise by this ratio, and be spread over this
# many sites: with fewer, it cannot be told from any one of them.
FACTOR_MARGIN = 1.1
FACTOR_SITES = 5.5
MOST_FACTORS = 3
FACTOR_SPAN = 8  # steps: well inside the closest knots, whose leftover it is to catch
FOOTPRINT_RATE = 0.01  # of false footprints, each of which may cost a mutual link
# Faint common causes. Past this normal score, a link's own footprint would stand five errors high.
WEAK_LINK = 10.0
# Standard errors of a lead, and of pooled footprints, that chance passes once in forty times.
CLEAR_LEAD, POOLED_FOOTPRINT = 2.0, 2.0
# Of the links' own scores: a cause's footprints reach about half, and noisy readings' a tenth.
FOOTPRINT_SHARE = 0.25
# A cause that lasts also shows between the steps of such a stretch, whose many pairs then weigh
# about as much as the steps themselves.
LASTING_SPAN, NEARBY_WEIGHT = 32, 0.15
THIRD_SITES = 3  # of a site's closest partners, that are tried as the reason for its other pairs
# A common cause explains a slope at a lag of up to that within the step, or twice that if smooth.
FOOTPRINT_REACH = 2.0
# Real common factors are not quite reversible in time, so a lead must pass this part of the
# same-step correlation.
NEGLIGIBLE_LEAD = 0.15
SPECIFIC_LEAD = 0.35  # times that, once the factors are taken out
# Taking a factor out leaks a site's part in it times its lead; this much more allows for noise.
FACTOR_LEAK = 2.3
# The correlation of two parents' news from which one can matter just by cancelling the other.
SUPPRESSION = 0.1
# The asymmetry's error comes from at least 40 blocks, and from more if each keeps 100 steps.
BLOCKS = 40
BLOCK_STEPS = 100

# A cycle that wanders

# The autocorrelation half a period on, with its sign turned. Taking drift out gives up to 0.2.
OSCILLATION = 0.25
FEWEST_OSCILLATING = 3  # sites, and links; two that swing in turn are best read as a loop
OSCILLATING_SHARE = 0.05  # of a site's variance; with less, a cycle gives it no link
# The poles of ever wider notches. A wide one leaves little of a link between slow numbers, so the
# first is used that leaves most pairs a lead of under so many standard errors.
NOTCH_RADII, NOTCH_LEFTOVER = (0.6, 0.3, 0.0), 2.0
# The quantile of a site's leads that is the cycle's: above the partners in phase with it, which
# have none, and below its own links.
USUAL_PARTNER = 0.7
# The χ² that a link must bring to a table's fit: about what it takes to be listed.
LINK_PENALTY = 12.0

# Shutdowns

SHUTDOWN_SHARE = 0.9  # stands for "nearly all" of a status's cells
SITES_PER_LATE = 8  # one in so many may still be running; more would let in ordinary rows
# A site takes part if the others' rest doubles the odds of its own. One that does not has 1.
SHUTDOWN_ODDS = 2.0
# Times the rows at rest that the nearly resting rows imply. Independent sites give about 1.
SHUTDOWN_EXCESS = 2.5
# Of the usual share of sites that run, a step before. A cascade dies out from under a half.
ABRUPT = 0.75
# Over the root of the rows, the chance below which a run is dropped. That then moves no
# probability by a standard error.
SHUTDOWN_CHANCE = 0.3
# Times its usual share, for a status that comes before most runs to announce them. Chance does that
# for eight runs about once in a thousand.
HERALD = 5.0
IDLE_RATIO = 3.0  # of a number's spread to that when idle, and of the drop to its spread

# Standard deviations of a site's other numbers, between the nearest of them and a 0 that may be a
# dropout. Counts and amounts that reach 0 by themselves leave a small part of one.
DROPOUT_GAP = 1.0

# Polling

# Repeats matter from this share of the rows, and are stale if ties explain under this share.
STALE_SHARE = 0.1
# Gaps between changes, and the share of them that a period must divide: a poller may slip. Chance
# makes so many even once in a million times.
FEWEST_POLLS, ON_THE_BEAT = 20, 0.95
FEWEST_HOLDS = 3  # lengths of a visit; with fewer, a site follows a timetable
TIMETABLE_MOVES = 2  # statuses that may follow each one in a timetable, which may go to and fro
LONGEST_HOLD = 10  # steps on average; a number that holds for longer is a setting, such as a price
# With fewer of its readings after another, under a quarter of a link's rows show a footprint.
SPARSE_READINGS = 0.5
# With fewer still, a parent's last reading says more of a hole than the other regressors do. At 0.3
# it finds three times the links among sticky sites.
POLLED_READINGS = 0.4
SHARED_NEWS = 2.5  # standard errors, which chance passes about once in a hundred times
# Of false leads, among links that have passed their own test. It is half of what those may have,
# since the best of a few gaps is taken.
ORDER_RATE = ALPHA / 4

# Coupled HMMs

# Nats by which a column's spread must outlast its level to be tried as a start.
# Chance gives a few, and the two starts seldom come close.
SPREAD_START_MARGIN = 10.0
# It is also tried from this kurtosis, which two equally common deviations of 1 and 2 give.
HEAVY_KURTOSIS = 4.0
# A value this many times the range of the middle 80% beyond that range may be an outlier. Normal
# noise goes so far, 4.5 deviations, once in 100,000 rows.
OUTLIER_FENCE = 1.25
# A brief status holds only outliers if it has under this share of the rows, and this many times the
# variance of the commonest: three times its deviation, the usual model of contamination.
OUTLIER_SHARE, OUTLIER_VARIANCE = 0.1, 9.0
# Or if it has fewer rows than this, from which no link could be learned.
FEWEST_STATUS_ROWS = 10
# Degrees of freedom that a t starts from: the usual choice for a robust fit.
FIRST_DEGREES = 4.0
# The share of exact zeros from which they are a mass of their own. Rounding gives fewer.
COMMON_ZEROS = 0.02
# Skewness that cube roots must remove before a skewed family is tried, which only costs time.
SKEW_MARGIN = 0.1
# Nats for each parameter that a step of EM must gain. Sampling error costs half a nat for each.
COUPLED_GAIN = 0.02
# For each variance that tying saves: AIC's price.
TIED_VARIANCE_LIMIT = 2.0
# Standard errors by which a correlation must miss the model's. Chance does it once in a million
# links, which leaves room for the error of the fit.
COMMON_CAUSE_ERRORS = 5.0
# Or the squared misses, less twice what chance gives each, add up to this. By Chernoff's bound,
# chance does that in under one table in a thousand, however many pairs there are.
COMMON_CAUSE_SLACK, COMMON_CAUSE_SUM = 2.0, 18.0
# Of pooled misses. Only pairs that seem linked both ways are tried, so a one-sided 5% will do.
POOLED_MISS = 1.64

# Uneven visits

# Below this share of visits that follow at the next step, adjacent steps hold too few of them.
ADJACENT_STEPS = 1 / 3
# The same for a panel of one site, where who comes back soon depends on how they are.
ADJACENT_IN_A_PANEL = 0.95
# For sums over sequences to estimate a variance.
FEWEST_SEQUENCES = 20
# Prior standard deviations of a move's log-odds: a level within a factor of 150 of the average
# rate, and an effect within a factor of 7, both 19 times in 20.
MOVE_LEVEL_SPREAD, MOVE_SLOPE_SPREAD = 2.5, 1.0
# Ten intervals keep 96% of a normal number's variance. An input that changes needs a chain of its
# own, whose parameters grow with the square, and five keep 90%.
TRAIT_INTERVALS, INPUT_INTERVALS = 10, 5

# Filling holes

# Hiding one fold adds an eighth to the holes, which makes practice only a little harder.
FILL_FOLDS = 8
# Known cells are cut into this many practice holes at least, however long the real holes are.
FILL_FEWEST_HOLES = 5
# Columns that share this much of their holes fail together, and so get the same practice holes.
FILL_SHARED_HOLES = 0.5
# Rows past which fewer folds are used: some 150 coefficients gain nothing from more.
FILL_PRACTICE_ROWS = 20_000
# The most relevant other series: read at the same step, also a step either way, as curves, in
# products with each other, and in products with the calendar. Cost grows as the square of these.
FILL_OTHERS, FILL_READ = 24, (8, 6, 5, 3)
# Known cells for which all those are read: about ten for each feature.
FILL_AMPLE_CELLS = 1200
# In effect, that are fitted for each status without a held-out check: half of some twelve weights.
FILL_POOLED_PARAMETERS = 6
# That a number's scale and blend were fitted with: its variance grows by this over the cells.
FILL_SCALE_PARAMETERS = 20
# Quantiles, between which a curve is straight: about evenly spaced as normal scores.
FILL_KNOTS = (0.02, 0.15, 0.35, 0.5, 0.65, 0.85, 0.98)
# Of the fading means beside a hole, in steps. Neighbours differ enough not to be collinear.
FILL_HALF_LIVES = (3, 12, 60)
# Nats a cell that a root or a logarithm must gain, since either hides exact sums of columns.
FILL_POWER_MARGIN = 0.03
# The prior weights of the draft, the bridged regression, the regression on levels and the straight
# line, if they err alike: the best on the tuning tables, where a tenth either way matters little.
FILL_FIRST_BLEND = (0.3, 0.4, 0.2, 0.1)
# Each falls as this power of its error. Independent errors would call for 2, but these share half.
FILL_BLEND_POWER = 4
# Prior precisions of the weight of the two main experts and of the others: ±0.5 and ±0.25.
FILL_EXPERT_PENALTIES = (4.0, 16.0)
# The multinomial's first penalty, which the evidence then corrects. 10 and 40 score alike.
FILL_FIRST_PENALTY = 10.0
# Nats of held-out loss that cost a candidate a factor e of weight: about that loss's own noise.
FILL_AVERAGING_NATS = 4.0
# A hole is half beyond practice when a tenth as deep as the known cells are many, the depth
# of the longest practice holes, and wholly within it at a tenth of that.
FILL_REACH = 0.1
# Beyond that, variance grows by these over the independent errors: the first always, the second for
# statuses as the other columns' means drift, the third for numbers as their variance grows. They
# bring 90% intervals to 90% in the late starts and early ends of the tuning tables.
FILL_FAR_RISK, FILL_DRIFT_RISK, FILL_EXCESS_RISK = 30.0, 80.0, 120.0
# Independent visits to its rarer statuses, below which a column has not shown its own level.
FILL_FEW_VISITS = 4.0
# A far hole gives equal odds this many times the share of the other statuses' variance that lies
# between stretches, up to the most below. Wrongly sure costs ten times what wrongly unsure does.
FILL_WANDER, FILL_MAX_SMOOTHING = 5.0, 0.7
# Nats that the best of a few candidates gains on held-out cells by luck, once in a hundred times.
FILL_CHANCE_GAIN = 5.0
