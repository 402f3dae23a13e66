"""The effect as a smooth function of some covariates."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.doubly_robust import EffectSurface, doubly_robust
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import BOUNDED
from pyro_cocoiv.regression.linalg import Array, Indices, whitener
from pyro_cocoiv.roles.terms import Polynomial

_DEGREES = (2, 4, 6)
_CURVED = 0.02
# A curve that simpler ones explain this well adds noise, not shape.
_NEW_SHAPE = 0.01
_UNITS_PER_COEFFICIENT = 10
_GRID = 60


class ConditionalEffect:
    """The effect as a sum of smooth functions of ``columns``, given the fit's instruments.

    Each function is a line, or a curve where the data show one. The interval also covers that of
    the next more flexible fit, so that it allows for a curve too slight to show.

    Attributes
    ----------
    verdict
        The fit's own. Nothing here is surer than that.
    p_value
        For the effect being the same at all values of the columns.
    """

    def __init__(
        self, estimation: Estimation, columns: Sequence[Hashable], verdict: str, level: float
    ) -> None:
        if len(estimation.study.schema.treatments) > 1:
            raise InputError("A smooth effect is for one treatment. effect_by() takes several.")
        study, specification = estimation.study, estimation.method.varying(estimation)
        if specification.fragile:
            raise InputError(
                "The instruments are too weak, or vary in too few rows or clusters, for a smooth "
                "effect. effect_by() has intervals that allow for that."
            )
        self.columns, self.verdict = tuple(columns), verdict
        self.schema, self.level = study.schema, level
        self._basis = _Basis(study, sorted(map(study.schema.names.index, columns)))
        self._critical = specification.response.slope.critical_value(level)
        values, widths = self._basis(study.d) @ self._basis.weights, self._basis.widths
        fits = [
            doubly_robust(specification.moments, values[:, :k], estimation.seed) for k in widths
        ]
        added = [fit.p_value(start) for fit, start in zip(fits, [1, *widths], strict=False)]
        chosen = max((k for k, p_value in enumerate(added) if p_value < _CURVED), default=0)
        self._fits: list[EffectSurface] = fits[chosen : chosen + 2]
        self.p_value = min(1.0, len(fits) * min(fit.p_value(1) for fit in fits))

    def predict(self, frame: Table) -> pd.DataFrame:
        """The effect for each row of any table that has the ``columns``, on its index.

        Beyond the values that the fit saw, the interval is unbounded.
        """
        frame, basis = self.schema.cleaned(frame), self._basis
        require_columns(frame, self.columns)
        d = self._encoded({name: frame[name] for name in self.columns})
        table, seen = self._table(basis(d), frame.index), d[:, basis.features]
        beyond = ((seen < basis.limits[0] - 1e-9) | (seen > basis.limits[1] + 1e-9)).any(axis=1)
        table.loc[beyond, ["lower", "upper"]] = -np.inf, np.inf
        return table

    def along(self, column: Hashable | None = None) -> pd.DataFrame:
        """The effect over one column's levels or its central 98%, averaged over the others."""
        name, basis = self.columns[0] if column is None else column, self._basis
        if name not in self.columns:
            raise InputError(f"column must be one of {list(self.columns)}, not {column!r}.")
        encoding = self.schema.covariates[position := self.schema.names.index(name)]
        values = pd.Series(encoding.levels)
        if encoding.kind == "continuous":
            low, high = basis.central[position]
            values = pd.Series(np.linspace(low, high, _GRID))
        functions = np.where(
            basis.owners == position, basis(self._encoded({name: values})), basis.means
        )
        return self._table(functions, pd.Index(values, name=name))

    def _encoded(self, columns: dict[Hashable, pd.Series]) -> Array:
        d = np.zeros((len(next(iter(columns.values()))), self.schema.width))
        for name, values in columns.items():
            position = self.schema.names.index(name)
            d[:, self.schema.features([position])] = self.schema.covariates[position].encode(values)
        return d

    def _table(self, functions: Array, index: pd.Index) -> pd.DataFrame:
        values, errors = np.array(
            [fit(functions @ self._basis.weights) for fit in self._fits]
        ).swapaxes(0, 1)
        margins = self._critical * errors
        band = np.column_stack([values[0], (values - margins).min(0), (values + margins).max(0)])
        return pd.DataFrame(band * self.schema.effect_unit, index, BOUNDED).assign(
            verdict=self.verdict
        )

    def __repr__(self) -> str:
        return f"<ConditionalEffect over {list(self.columns)}, {self.verdict}>"


class _Basis:
    """A constant, some columns' features, and then ever higher polynomials of their ranks.

    ``weights`` makes them orthonormal in that order, and ``widths`` counts them after each degree.
    """

    def __init__(self, study: Study, positions: Sequence[int]) -> None:
        schema, d, design = study.schema, study.d, study.design
        self.features = schema.features(positions)
        self.limits = d[:, self.features].min(axis=0), d[:, self.features].max(axis=0)
        smooth = [j for j in positions if schema.covariates[j].kind == "continuous"]
        self._curves = [
            Polynomial.fitted(d, int(schema.values([j])[0]), max(_DEGREES)) for j in smooth
        ]
        decoded = (schema.covariates[j].decode(d[:, schema.features([j])]) for j in smooth)
        self.central = {
            j: np.nanquantile(raw, [0.01, 0.99]) for j, raw in zip(smooth, decoded, strict=True)
        }
        read = [
            *self.features,
            *(curve.feature for curve in self._curves for _ in range(curve.degree)),
        ]
        self.owners: Indices = np.array([-1, *map(schema.owner, read)])
        degrees = [0] * len(self.features) + [
            k + 1 for curve in self._curves for k in range(curve.degree)
        ]

        values = self(d)
        self.means, gram = design.mean(values), (values.T * design.root**2) @ values / study.rows
        self.weights, self.widths = np.eye(len(gram))[:, :1], list[int]()
        for degree in (0, *_DEGREES):
            block = np.eye(len(gram))[:, np.array([0, *degrees]) <= degree]
            block -= self.weights @ (self.weights.T @ gram @ block)
            block = block @ whitener(block.T @ gram @ block, _NEW_SHAPE if degree else 1e-7)
            width = self.weights.shape[1] + block.shape[1]
            if width * _UNITS_PER_COEFFICIENT > design.units:
                break
            self.weights = np.hstack([self.weights, block])
            self.widths += [width] * (block.shape[1] > 0)
        if not self.widths:
            raise InputError("There are too few rows or clusters for so many columns or levels.")

    def __call__(self, d: Array) -> Array:
        return np.column_stack(
            [np.ones(len(d)), d[:, self.features], *(f(d) for f in self._curves)]
        )
