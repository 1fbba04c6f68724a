"""Many repeatable runs of scene x scenario x parameters x seed. docs/batch.md describes them."""

from reindrive.jobs.estimate import Estimate, dry_run
from reindrive.jobs.job import Job, load_job
from reindrive.jobs.plan import JobPlan, plan_job
from reindrive.jobs.runner import Summary, run_job

__all__ = ["Estimate", "Job", "JobPlan", "Summary", "dry_run", "load_job", "plan_job", "run_job"]
