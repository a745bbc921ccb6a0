"""The regression study: which properties of a cluster's human posts predict how far its chain shifts.

A `Fit` regresses one metric's shift in one *scope*: a corpus, all corpora pooled, or one domain of a mix. A `FitSet`
holds the fits that share their predictors and a figure. `RegressionStudy` makes every set that a study allows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from analysis import paper
from analysis.settings import clusters_of
from analysis.statistics.regression import Regression, fit_ols, is_constant
from analysis.statistics.significance import SIGNIFICANCE_LEVEL, holm, size_needed, t_test_power
from analysis.study import Outcomes, Study, domain_column, shifts_table
from driftchain.common.errors import ChainError
from driftchain.common.wording import counted

DEFAULT_OUTCOMES = ("quality", "semantic_diversity", "lexical_diversity")
DEFAULT_PREDICTORS = ("quality", "lexical_diversity", "semantic_diversity", "gaussianity", "positivity", "length")
GAUSSIANITY = "gaussianity"  # Our measure, for which the paper has no sign.
AIC = "gaussian_aic"  # The paper's measure.
POOLED = "pooled"
MIN_CLUSTERS = 4
MAX_CLUSTERS_NEEDED = 10_000  # An effect that needs more clusters than this is said to need infinitely many.
UNSHARED_UMAP_NOTE = (
    f"{AIC} is not compared with the paper, whose sign is for one UMAP that all clusters share. The instrument "
    "`embedding` fits a new UMAP to each set of posts, which hides how widely the posts spread. To measure it as the "
    f"paper does, repeat the sweep with instruments.{AIC}={paper.AIC_INSTRUMENT}."
)


class Predictor(NamedTuple):
    """A property of the human posts. In a mix, it is a property of one domain's posts."""

    metric: str
    domain: str | None


@dataclass(frozen=True)
class Fit:
    """The regression of one metric's shift in one scope."""

    scope: str  # A corpus, POOLED, or the domain of a mix whose posts shift.
    outcome: str
    predictors: dict[str, Predictor]  # By the term's name. It omits the terms that control for corpus and ratio.
    result: Regression
    paper_signs: dict[str, str]  # By term, for the effects that the paper has a sign for.


@dataclass(frozen=True)
class FitSet:
    """Fits that are drawn together, and whose p-values are corrected together."""

    name: str
    learner: str
    gaussianity: str | None  # GAUSSIANITY or AIC, whichever is a predictor.
    is_mix: bool
    fits: list[Fit] = field(default_factory=list)

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """A row for every term of every fit, except the intercepts.

        `predictor` is missing for the terms of corpus and ratio. `verdict` is missing wherever the paper has no sign.
        Only the properties whose effects are not significant have `clusters_needed`.
        """
        table = pd.DataFrame([row for fit in self.fits for row in self._coefficient_rows(fit)])
        is_tested = table["predictor"].notna()
        table["p_adjusted"] = pd.Series(holm(table["p_value"][is_tested]), table.index[is_tested])
        table["significant"] = table["p_adjusted"] < SIGNIFICANCE_LEVEL
        level = SIGNIFICANCE_LEVEL / is_tested.sum()  # This is the strictest level of Holm's method.
        undecided = table[is_tested & ~table["significant"]]
        needed = [_clusters_needed(row, level) for _, row in undecided.iterrows()]
        table["clusters_needed"] = pd.Series(needed, undecided.index, dtype=float)
        signed = table[table["paper"].notna()]
        verdicts = list(map(paper.verdict, signed["paper"], signed["estimate"], signed["significant"]))
        return table.assign(verdict=pd.Series(verdicts, signed.index, dtype=object))

    @property
    def compared(self) -> pd.DataFrame:
        """The rows of `coefficients` that the paper has a sign for."""
        return self.coefficients.dropna(subset="verdict")

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each fit, with its size, its R² and its overall verdict."""
        compared = self.compared
        rows = []
        for fit in self.fits:
            verdicts = compared["verdict"][(compared["scope"] == fit.scope) & (compared["outcome"] == fit.outcome)]
            rows.append(
                {
                    **self._labels(fit),
                    "chains": fit.result.rows,
                    "clusters": fit.result.groups,
                    "r_squared": fit.result.r_squared,
                    "cv_r_squared": fit.result.cv_r_squared,
                    "highest_vif": fit.result.coefficients["vif"].max(),
                    "verdict": paper.overall_verdict(verdicts),
                }
            )
        return pd.DataFrame(rows)

    def _coefficient_rows(self, fit: Fit) -> Iterator[dict[Any, Any]]:
        for term, estimates in fit.result.coefficients.iloc[1:].iterrows():
            metric, domain = fit.predictors.get(str(term), (None, None))
            yield {
                **self._labels(fit),
                "term": term,
                "predictor": metric,
                "domain": domain,
                "in_domain": domain == fit.scope if domain else None,
                **estimates,
                "clusters": fit.result.groups,
                "paper": fit.paper_signs.get(str(term)),
            }

    def _labels(self, fit: Fit) -> dict[str, str | None]:
        return {
            "study": self.name,
            "learner": self.learner,
            "gaussianity": self.gaussianity,
            "scope": fit.scope,
            "outcome": fit.outcome,
        }


class RegressionStudy:
    """Fits every condition whose chains ran on clusters. The results are in `fit_sets` and `notes`."""

    def __init__(
        self,
        study: Study,
        outcomes: Outcomes,
        outcome_metrics: Sequence[str] | None = None,
        predictor_metrics: Sequence[str] | None = None,
    ) -> None:
        self._study = study
        self._outcome_metrics = outcome_metrics
        self._predictor_metrics = predictor_metrics
        self._table = shifts_table(study, outcomes).set_index("run", drop=False)
        # The ratio's effect is not linear, so we turn the ratio into text. The fit then treats it as a category.
        self._table["ratio"] = self._table["ratio"].map("{:g}".format)
        self._scopes_by_note: dict[str, list[str]] = {}

        self.fit_sets: list[FitSet] = []
        clustered = study.chains[study.chains["cluster"].notna()]
        for _, family in clustered.groupby("family", sort=False):
            self.fit_sets += [fit_set for fit_set in self._fit_family(family) if fit_set.fits]

    @property
    def notes(self) -> list[str]:
        """What was left out, could not be fitted or is doubtful. Each note starts with the scopes that it is about."""
        return [f"{'; '.join(scopes)}: {note}" for note, scopes in self._scopes_by_note.items()]

    def _fit_family(self, chains: pd.DataFrame) -> Iterator[FitSet]:
        """Fit conditions that differ only in their corpus. Each mix is fitted apart from all the other corpora."""
        conditions = {str(name): rows for name, rows in chains.groupby("condition", sort=False)}
        corpora = {name: rows for name, rows in conditions.items() if not self._study.domains(rows)}
        if corpora:
            scopes = corpora | self._pooled_scope(corpora)
            yield from self._fit_scopes(" and ".join(corpora), scopes, domains=[])
        for name, rows in conditions.items():
            if name not in corpora:
                domains = self._study.domains(rows)
                yield from self._fit_scopes(name, dict.fromkeys(domains, rows), domains)

    def _pooled_scope(self, corpora: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        """Return the chains of all corpora under the key POOLED, or an empty dictionary if they cannot be pooled."""
        # A corpus can join the pooled fit once its chains have finished on two clusters or more.
        ready_corpora = [chains for chains in corpora.values() if chains["cluster"][chains["finished"]].nunique() > 1]
        clusters = [clusters_of(self._study.runs[chains.index[0]])[None] for chains in ready_corpora]
        if len({cluster["set"]["corpus"]["digest"] for cluster in clusters}) < len(ready_corpora):
            self._note(" and ".join(corpora), "Not pooled, since some of these conditions have the same human posts.")
            return {}
        return {POOLED: pd.concat(ready_corpora)} if len(ready_corpora) > 1 else {}

    def _fit_scopes(self, name: str, scopes: dict[str, pd.DataFrame], domains: list[str]) -> Iterator[FitSet]:
        """Yield one set of fits for each choice of predictors, with a fit for every outcome and scope."""
        rows = self._table.loc[pd.concat(scopes.values()).index.unique()]
        measured = {column for column in rows.columns if rows[column].notna().any()}
        # In a mix, profile.quality counts as measured if a column such as profile.quality.tweets is.
        measured |= {".".join(column.split(".")[:2]) for column in measured}
        outcomes = self._choose_outcomes(measured)
        for predictors in self._choose_predictors(measured):
            gaussianity = next((metric for metric in predictors if metric in (GAUSSIANITY, AIC)), None)
            fit_set = FitSet(name, rows["learner"].iloc[0], gaussianity, is_mix=bool(domains))
            for outcome, (scope, chains) in product(outcomes, scopes.items()):
                label = f"{name}, {scope}" if domains or scope == POOLED else scope
                try:
                    fit_set.fits.append(self._fit(label, scope, chains, outcome, predictors, domains))
                except ChainError as error:
                    self._note(label, f"Not fitted. {error}")
            yield fit_set

    def _choose_outcomes(self, measured: set[str]) -> Sequence[str]:
        if self._outcome_metrics:
            return self._outcome_metrics
        scored = [metric for metric in self._study.metrics if f"first.{metric}" in measured]
        return [metric for metric in DEFAULT_OUTCOMES if metric in scored] or scored[:3]

    def _choose_predictors(self, measured: set[str]) -> list[list[str]]:
        """Return the user's predictors. By default, return one list with our gaussianity and one with the AIC."""
        if self._predictor_metrics:
            return [list(self._predictor_metrics)]
        defaults = [metric for metric in DEFAULT_PREDICTORS if {f"profile.{metric}", f"held_out.{metric}"} & measured]
        if f"profile.{AIC}" not in measured:
            return [defaults]
        if GAUSSIANITY not in defaults:
            return [defaults, [*defaults, AIC]]
        return [defaults, [AIC if metric == GAUSSIANITY else metric for metric in defaults]]

    def _fit(
        self, label: str, scope: str, chains: pd.DataFrame, outcome: str, metrics: list[str], domains: list[str]
    ) -> Fit:
        """Fit one outcome on the properties in `metrics`. `label` names the scope in notes."""
        shift = f"shift.{outcome}.{scope}" if domains else f"shift.{outcome}"
        rows = self._rows_to_fit(label, chains, outcome, shift)
        has_shift = rows[shift].notna()

        def centred_within_corpus(column: str) -> pd.Series:
            # Subtract each corpus's mean. Corpora differ far more than the clusters of one corpus do, and in a pooled
            # fit those differences would inflate the standard deviation that a predictor is divided by.
            return rows[column] - rows[column].where(has_shift).groupby(rows["condition"]).transform("mean")

        predictors = {}
        domain_choices: list[str | None] = [*domains] if domains else [None]
        for metric, domain in product(metrics, domain_choices):
            if term := self._predictor_column(label, rows[has_shift], domain_column(metric, domain)):
                rows[term] = centred_within_corpus(term)
                predictors[term] = Predictor(metric, domain)
        if not predictors:
            raise ChainError("No predictor varies among these clusters.")

        controls = [column for column in ("condition", "ratio") if rows[column][has_shift].nunique() > 1]
        result = fit_ols(rows, shift, [*predictors, *controls], groups=["condition", "cluster"])
        fitted_runs = result.fitted.index
        # Rescale beta to the outcome's standard deviation within corpora, to match the centred predictors.
        result.coefficients["beta"] *= rows[shift][fitted_runs].std() / centred_within_corpus(shift)[fitted_runs].std()
        for note in result.notes:
            self._note(label, note)
        signs = self._paper_signs(label, scope, predictors, fitted_runs) if outcome in paper.OUTCOMES else {}
        return Fit(scope, outcome, predictors, result, signs)

    def _rows_to_fit(self, label: str, chains: pd.DataFrame, outcome: str, shift: str) -> pd.DataFrame:
        """Return a copy of these chains' rows, without any ratio that has finished on one cluster only."""
        rows = self._table.loc[chains.index].copy()
        if shift not in rows.columns:
            raise ChainError(f"These chains have no {outcome}.")
        shifted = rows[rows[shift].notna()]
        cluster_count = shifted["cluster"].nunique()
        if cluster_count < MIN_CLUSTERS:
            raise ChainError(f"Too few chains: {outcome} has a shift in only {counted(cluster_count, 'cluster')}.")
        for ratio, at_ratio in shifted.groupby("ratio"):
            if at_ratio["cluster"].nunique() < 2:
                self._note(label, f"Ratio {ratio} is left out, since it has finished on one cluster only.")
                rows = rows[rows["ratio"] != ratio]
        return rows

    def _predictor_column(self, label: str, rows: pd.DataFrame, name: str) -> str | None:
        """Return the column that measures a property: the cluster's profile, or else the held-out posts' score."""
        candidates = [column for column in (f"profile.{name}", f"held_out.{name}") if column in rows.columns]
        column = next((column for column in candidates if rows[column].notna().any()), None)
        if column is None:
            self._note(label, f"{name} is not measured, so it is left out.")
            return None
        if is_constant(rows[column].dropna()):
            self._note(label, f"{name} is constant, so it is left out.")
            return None
        if column.startswith("held_out."):
            self._note(label, f"{name} is not in the clusters' profile, so the held-out posts' value is used instead.")
        return column

    def _paper_signs(self, label: str, scope: str, predictors: dict[str, Predictor], runs: pd.Index) -> dict[str, str]:
        """Return the paper's sign for each term that has one. In a mix, another domain's properties have none."""
        signs = {}
        for term, (metric, domain) in predictors.items():
            if metric not in paper.SIGNS or domain not in (None, scope):
                continue
            if metric == AIC and self._aic_instruments(term, runs) != {paper.AIC_INSTRUMENT}:
                self._note(label, UNSHARED_UMAP_NOTE)
            else:
                signs[term] = paper.SIGNS[metric]
        return signs

    def _aic_instruments(self, term: str, names: pd.Index) -> set[str]:
        """Return the names of the instruments that measured a term of gaussian_aic in these runs."""
        runs = [self._study.runs[name] for name in names]
        if term.startswith("held_out."):
            return {run.info.instruments[AIC]["name"] for run in runs}
        profiles = [cluster["profile"] for run in runs for cluster in clusters_of(run).values()]
        return {profile[AIC]["instrument"]["name"] for profile in profiles if AIC in profile}

    def _note(self, label: str, note: str) -> None:
        scopes = self._scopes_by_note.setdefault(note, [])
        if label not in scopes:
            scopes.append(label)


def _clusters_needed(coefficient: pd.Series, level: float) -> float:
    """Return how many clusters a two-sided test at this level needs to find an effect of the estimated size.

    This assumes that the standard error falls with the square root of the number of clusters.
    """
    now = coefficient["clusters"]
    deviation = coefficient["std_error"] * math.sqrt(now)
    if not deviation > 0:
        return math.nan
    effect = abs(coefficient["estimate"]) / deviation
    return size_needed(lambda clusters: t_test_power(effect, clusters, level / 2), now, MAX_CLUSTERS_NEEDED)
