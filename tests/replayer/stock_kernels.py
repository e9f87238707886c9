"""Saves steps of stock ops whose correct results are far from the same call's in float64."""

import torch
import torch.nn.functional as F
import torchrepro
from scenarios import DEVICE, run_all, scenario


def random(dtype, *sizes):
    return torch.randn(sizes).to(DEVICE, dtype)


def distances(dtype):
    points = random(torch.float32, 40, 64)
    torch.cdist(points, points)
    torch.cdist(points + 100, points + 100.01)
    torch.cdist(points * 1e-3, points[:30] * 1e-3)
    torch.pdist(points)
    F.cosine_similarity(points.to(dtype), points.to(dtype))


def resizes(dtype):
    image = random(dtype, 1, 1, 480, 4).requires_grad_()
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        for height in (224, 256, 513):
            resized = F.interpolate(image, (height, 4), mode=mode)
            resized.backward(random(dtype, *resized.shape))
    F.interpolate(image, scale_factor=1.1)
    F.interpolate(random(dtype, 1, 1, 44100), 16000, mode="linear")
    F.interpolate(random(dtype, 1, 1, 44100), 16001)


def sampling(dtype):
    image = random(dtype, 1, 1, 50, 50).requires_grad_()
    for scale in (1, 0.5):
        transform = (scale * torch.eye(2, 3)[None]).to(DEVICE, dtype).requires_grad_()
        for mode in ("nearest", "bilinear"):
            grid = F.affine_grid(transform, (1, 1, 50, 25), align_corners=False)
            F.grid_sample(image, grid, mode, align_corners=False).sum().backward()
    (torch.arange(1000) / 1000).to(DEVICE).histc(10, 0, 1)


def scalars(dtype):
    depths = (torch.arange(1000) / 1000).to(DEVICE, dtype)
    for compare in (torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge):
        compare(depths, 0.3)
        compare(depths, torch.tensor(0.3, dtype=torch.float64))
        compare(depths * 1000, 301)
        compare(torch.arange(2**24 - 4, 2**24 + 4, device=DEVICE), 16777216.0)
    for stepwise in (torch.remainder, torch.fmod, torch.floor_divide, F.hardshrink):
        stepwise(depths, 0.1)
    F.threshold(depths, 0.3, 5)
    F.hardtanh(depths.requires_grad_(), 0.1, 0.3).sum().backward()
    torch.isin(depths, 0.3)
    torch.arange(5000, device=DEVICE).mul(depths[100]).sin()
    torch.arange(2**24, 2**24 + 9, device=DEVICE).cos()
    (depths * 100).pow(2.1)


def extreme_sizes(dtype):
    for size in (1e-25, 1e25) if dtype != torch.float16 else (1e-6, 1e3):
        values = random(dtype, 4, 64) * size
        values.norm()
        values.std(1)
        F.layer_norm(values, (64,))
        values.sum().abs().neg()


def cancellations(dtype):
    vectors = random(dtype, 40, 3)
    torch.linalg.cross(vectors, vectors)
    images = random(dtype, 2, 8, 20, 20) * 0.01 + 30
    F.group_norm(images.contiguous(memory_format=torch.channels_last), 2)
    F.batch_norm(torch.full((3000, 4), 0.3, dtype=dtype, device=DEVICE), None, None, training=True)
    saturated = (vectors * 20).sigmoid().requires_grad_()
    F.binary_cross_entropy(saturated, (vectors > 0).to(dtype)).backward()
    (vectors * 1000).to(torch.float8_e4m3fn)


def long_sums(dtype):
    F.adaptive_avg_pool3d(random(dtype, 1, 2, 30, 30, 30).abs(), 2)
    F.embedding_bag(torch.randint(3, (2, 3000), device=DEVICE), random(dtype, 3, 4).abs())
    matrices = random(dtype, 900, 2, 2).abs()
    torch.addbmm(matrices[0], matrices, matrices)


def save_step(work, dtype):
    def run():
        torchrepro.capture_step()
        work(getattr(torch, dtype))
        torchrepro.step()

    scenario(run, f"{work.__name__}_{dtype}")


for work in (distances, resizes, sampling, scalars, extreme_sizes, cancellations, long_sums):
    for dtype in ("float32", "bfloat16", "float16"):
        save_step(work, dtype)
run_all()
