"""Checks that a job which resumes from its rescue ends exactly as a job that never failed.

A job is a function of a `Run`, and returns the objects whose states are compared. The programs
beside this module register their jobs with `resumable`, and are run twice. Under `record`, each
job fails at BAD_STEP. With RESUME=1, each job trains without the failure, and then again from its
rescue.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import torchrepro
from scenarios import scenario

STEPS, BAD_STEP = 9, 5


@dataclass
class Run:
    fails: bool = False
    rescue: Path | None = None

    def restore(self, *objects, **options):
        """Restores the rescue if this run has one, and returns the first step to train."""
        if self.rescue is None:
            return 0
        step = torchrepro.restore(self.rescue, *objects, **options)
        assert step == BAD_STEP, f"the rescue is of step {step}"
        return step


def state_of(value):
    """Returns a copy on the host of the state in a nest of models, optimizers and tensors."""
    if isinstance(value, torch.Tensor):
        return getattr(value, "_local_tensor", value).detach().cpu().clone()
    if hasattr(value, "state_dict"):
        return state_of(value.state_dict())
    if isinstance(value, dict):
        return {key: state_of(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [state_of(item) for item in value]
    return repr(value) if value is None or isinstance(value, str) else value


def require_equal(found, wanted, path="state"):
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys(), path
        for key in wanted:
            require_equal(found[key], wanted[key], f"{path}[{key!r}]")
    elif isinstance(wanted, list):
        require_equal(dict(enumerate(found)), dict(enumerate(wanted)), path)
    elif isinstance(wanted, torch.Tensor):
        assert found.dtype == wanted.dtype and torch.equal(found, wanted), f"{path} differs"
    else:
        assert found == wanted, f"{path} is {found}, and not {wanted}"


def fail_or_resume(job, rescue=""):
    """`rescue` is a pattern for the job's rescue in the folder `out`. The default is the latest."""
    if not os.environ.get("RESUME"):
        job(Run(fails=True))
        return
    (path,) = Path("out").glob(rescue) if rescue else [Path("out")]
    torch.manual_seed(0)
    wanted = state_of(job(Run()))
    torch.manual_seed(1)  # Whatever is not restored is then different.
    require_equal(state_of(job(Run(rescue=path))), wanted)


def resumable(job, name=None):
    scenario(lambda: fail_or_resume(job, f"{sys.argv[0]}-step*.rescue"), name or job.__name__)
    return job
