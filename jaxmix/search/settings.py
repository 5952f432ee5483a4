"""Every tuned number of the search, with its reason. A solver's own are fields of its class."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Coresets:
    nodes_per_ten_orders: int = 64
    """For starts in one column. Three groups a component show where the components are."""
    fine_nodes_per_root_row: float = 3.5
    """The quadrature's error then stays below the tolerance, so that the rows take one pass."""
    rows_per_coefficient: int = 12
    """For starts in several columns: a covariance from fewer rows a column is mostly noise."""
    growth: int = 8
    """Each subsample is this many times the last, so all of them cost a fraction of the rows."""
    least_thinning: int = 4
    """A subsample of more than this share of the rows saves less than it adds."""


@dataclasses.dataclass(frozen=True)
class Starts:
    count: int = 8
    """For one order in one round, unless the user says."""
    side_by_side: int = 32
    """The most that run together. More take turns, so they cost time and no memory."""
    per_partition: int = 4
    """One start in this many is by k-means, which owes nothing to other orders' mistakes."""
    k_means_steps: int = 3
    """For each doubling of the columns: the more there are, the less EM can mend afterwards."""
    centres_per_ten_orders: int = 30
    """The rows tried as the centre of a new component: one for each component and share."""
    local_features: int = 2
    """With more, fewer centres are tried: in many dimensions, no row has near neighbours."""
    neighbourhoods: tuple[float, ...] = (1 / 3, 1 / 9, 1 / 27)
    """The shares of its parent that such a component takes: a shoulder, a tail, a tight bump."""
    fewest: float = 2
    """× strength: the least rows in a neighbourhood, so that the guard leaves it half of them."""
    spare_rows: float = 0.5
    """Beyond those that the guard takes, a part needs a row of its own."""
    halving_priority: int = 2
    """Cutting a component in two finds most clusters, so it gets twice the starts of each share."""
    two_means_steps: int = 4
    """For that cut. It only has to be on the right side of a gap."""
    rim: float = 1
    """Per column, the power of the density by which a core weighs rows. It keeps two thirds."""
    drops: int = 2
    """A swap drops one of this many components that would be missed least."""
    cell_widths: tuple[float, ...] = tuple(2.0**-i for i in range(1, 9))
    """Of the grids that look for a tight cluster, in standard deviations of the data."""
    insertions: int = 3
    """Of a finer level's starts: the best tight cluster, and the two best halvings."""
    promising: float = 0.4
    """The share of BIC's charge that a tight cluster must gain at once, to earn a finer level."""
    noise_share: float = 0.3
    """A fresh start gives any noise this weight: enough that clutter does not shape it."""
    weight_steps: int = 3
    """Of EM for a candidate's weight, without which one in a dense place always looks bad."""


@dataclasses.dataclass(frozen=True)
class Rounds:
    first_steps: int = 8
    """For an order's first starts. SQUAREM can keep its points at steps 2, 3, 5, 6, 8, 9, 11, …"""
    brief_steps: int = 5
    """For an order that is being pruned."""
    later_steps: int = 11
    """A rival needs longer, since the incumbent has a head start."""
    fine_steps: int = 23
    """On the finer nodes, which only data with overlapping or tight clusters reaches."""
    slow_steps: int = 40
    """For solvers without a closed-form step, which learn their curvature on the way."""
    tol: float = 0.5
    """A start stops early once its rank can hardly change."""
    worthwhile_gain: float = 1.0
    """A smaller gain is the same maximum, so it earns no further round."""
    quorum: int = 4
    """Nor does a first round in which this many starts reach the same height."""
    most: int = 4
    """For one order on one level."""
    smoothing: float = 1e-2
    """Of a cusp, in squared scales: enough that a location is not caught on a coarse node."""


@dataclasses.dataclass(frozen=True)
class Variants:
    reach: int = 2
    """Orders up to this far above the scouts' choice try every neighbour, and the others one."""
    least_steps: int = 2
    """For those others: an M-step under the variant's own constraints, and its evaluation."""


@dataclasses.dataclass(frozen=True)
class Guard:
    weight_prior: float = 0.4
    """× strength · log weight: without it a component escapes the penalty by vanishing."""
    gate_ridge: float = 1e-3
    """The precision of a prior on standardised gate slopes: it keeps separable ones finite."""
    gate_move: float = 4
    """The longest step of a gate: where it saturates, Newton's overshoots."""
    few: float = 4
    """Below this many times the strength, a narrow component is as likely chance as real."""
    handicap: float = 2
    """× strength × its narrowness: about what the best chance cluster of that size gains."""
    spike: float = 4 / 3
    """Below this many times the strength, a component is fitting its points exactly."""
    small: float = 10
    """Below this many times the strength, it has collapsed if it shrank by `small_shrinkage`."""
    small_shrinkage: float = 3
    """The guard widens a real component by much less."""
    shrinkage: float = 1e3
    """A component of any size that shrinks so far has found a block of ties."""
    empty: float = 0.01
    """A component with fewer rows than this adds nothing to the likelihood."""
    real: float = 3
    """Above this many times the strength, a narrow component is worth more precision."""
    block_ratio: int = 5
    """A block of ties has this many times the rows around it, and so at least this many."""
    commonest: int = 4096
    """In one column, only so many values are checked for a component that lies on one."""


@dataclasses.dataclass(frozen=True)
class Convergence:
    tol: float = 1e-4
    """In log-likelihood. At ten times this, one surplus order in forty stops on a shoulder."""
    node_share: float = 0.1
    """Of that, on nodes: steps there spare dearer ones on the rows."""
    node_error: float = 300
    """× tol: while the nodes' gradient is within this of the rows', their curvature serves too."""
    truncated_horizon: float = 1e5
    """The gain of this many EM steps is taken to remain: enough for a window of 1 in 1,000."""
    first_lap: int = 100
    """Steps before a slow collapse is looked for. That restarts the solver, so laps double."""
    newton_size: int = 4
    """The most free parameters of a component for Newton's method. Its pass costs their square."""
    smoothing: float = 1e-3
    """Of a cusp, in squared scales, at most."""
    smoothed_points: float = 8
    """With more points, it hides only the gaps between this many of them."""
    misjudged: float = 1.0
    """If float64 finds an objective this much off float32's, the starts were not ranked soundly."""
    misjudged_per_row: float = 1e-4
    """Beyond that, for each row: about a hundred times what float32's rounding explains."""


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Of the fits that an accelerator passes over together."""

    most: int = 32
    """In a batch. Smaller blocks hold fewer stopped fits, but each one is a wait for the device."""
    least_bytes: int = 2**22
    """Fits that together work through less are not worth parting."""
    narrow: float = 0.6
    """A block of low orders has `max_k` to this power of components: 3 of 5, 4 of 9, 8 of 30."""
    smaller: tuple[int, ...] = (6, 36)
    """The last blocks are so many times smaller. Most passes are for a few slow fits."""
    narrower: tuple[int, ...] = (1, 2, 4)
    """A CPU's long passes are also compiled for `max_k` over these."""
    long: int = 2**20
    """The cells of such a pass. A shorter one would not repay the compiling."""


@dataclasses.dataclass(frozen=True)
class Pruning:
    growth: float = 1.5
    """What a short fit has gained over the orders below can grow this many times."""
    per_parameter: float = 1.1
    """And each added parameter can gain this much more: chance gives it about ½ to 1."""
    spare_rows: float = 2.0**19
    """The order after the leader can crawl for thousands of steps. It has this ÷ n at `tol`."""
    spare_steps: int = 50
    """Or at least this many, so that it is off any saddle that it started on."""
    spare_share: float = 3e-4
    """Of BIC's charge for a component, as `tol` after those. At 0.03, faint ones were missed."""
    spare_box_steps: int = 100
    """All that it has where rows need quadrature, which costs about a thousand exact ones."""


CORESETS, STARTS, ROUNDS, GUARD = Coresets(), Starts(), Rounds(), Guard()
CONVERGENCE, BLOCKS, PRUNING, VARIANTS = Convergence(), Blocks(), Pruning(), Variants()
