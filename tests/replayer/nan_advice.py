"""NaNs that look alike, and need different advice."""

import sysconfig

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario

# `ratio` imitates a loss function of an installed package, such as transformers.
package = {}
PACKAGE_FILE = sysconfig.get_path("purelib") + "/torchrepro/_ratio_for_tests.py"
exec(compile("def ratio(top, bottom): return top / bottom", PACKAGE_FILE, "exec"), package)


def case(name, loss_of, dtype=torch.float32):
    def run():
        weight = torch.ones(2, 3, dtype=dtype, requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        for _ in range(2):
            loss_of(weight).sum().backward()
            optimizer.step()

    scenario(run, name)


def summed_loss(scores):
    return F.cross_entropy(scores, IGNORED, reduction="sum")


IGNORED = torch.full((2,), -100)
case("mean_of_ignored_labels", lambda x: F.cross_entropy(x, IGNORED))
case("sum_of_ignored_labels", lambda x: package["ratio"](summed_loss(x), IGNORED.ne(-100).sum()))
case(
    "row_with_an_empty_mask",
    lambda x: F.cross_entropy(x, IGNORED, reduction="none") / x[:, 0].eq(0),
)
case("division_in_a_package", lambda x: package["ratio"](x, torch.zeros(3)))
case("division_by_zero", lambda x: x / torch.zeros(3))
case("mean_over_an_empty_mask", lambda x: (x * torch.zeros(3)).sum() / torch.zeros(3).sum())
case("logarithm_of_zero", lambda x: (x - 1).log())
case("logarithm_of_a_negative_number", lambda x: (x - 4).log())
case("cosine_rounded_past_one", lambda x: (x + 1e-6).acos())
case("cosine_that_is_not_normalized", lambda x: (x * 5).acos())
case("slope_of_a_root", lambda x: (x - 1).sqrt())
case("exp_too_large_for_float16", lambda x: (x * 20).exp(), torch.float16)
case("exp_too_large_for_float32", lambda x: (x * 200).exp(), torch.float16)


@scenario
def weight_loaded_bad():
    weight = torch.from_numpy(torch.full((3,), torch.nan).numpy().copy()).requires_grad_()
    (weight * 2).sum().backward()


@scenario
def weight_corrupted_earlier():
    """The check of the gradients does not see the end of such a long table."""
    table = torch.nn.Embedding(200_000, 2)
    optimizer = torch.optim.SGD(table.parameters())
    for step, row in enumerate([0, 1, 2, 3, 4, 5, 0]):
        optimizer.zero_grad()
        (table(torch.tensor(199_990 + row)) * step).square().sum().sqrt().backward()
        optimizer.step()


run_all()
