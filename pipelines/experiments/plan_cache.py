"""Builds a run's plan once, so that all its steps see the same bars."""

from pipelines.experiments.inputs import load_market
from pipelines.experiments.plan import ExperimentPlan
from pipelines.experiments.request import ExperimentRequest
from pipelines.experiments.search import tune_plan
from warehouse.storage.store import Snapshot


class PlanCache:
    """Holds the plan of one run."""

    def __init__(self) -> None:
        self._plan: ExperimentPlan | None = None

    def get_plan(self, request: ExperimentRequest) -> ExperimentPlan:
        """The plan, without running its hyperparameter search."""
        if self._plan is None:
            experiment = request.load_settings()
            market = load_market(Snapshot(request.home), experiment)
            self._plan = ExperimentPlan(request.name, experiment, market)
        return self._plan

    def get_tuned_plan(self, request: ExperimentRequest) -> ExperimentPlan:
        """The plan with the best settings of its hyperparameter search, if it has one."""
        if not (plan := self.get_plan(request)).search_trials:
            plan = self._plan = tune_plan(request.home, plan)
        return plan
