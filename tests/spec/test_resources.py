import pytest

from hpcenv import InputError, Resources
from hpcenv.spec.resources import minutes


@pytest.mark.parametrize(
    ("flags", "count", "model"),
    [
        ({"gres": "gpu"}, 1, None),
        ({"gres": "gpu:2"}, 2, None),
        ({"gres": "gpu:v100"}, 1, "v100"),
        ({"gres": "scratch:10,gpu:a100_1g.5gb:3"}, 3, "a100_1g.5gb"),
        ({"gres": "shard:8"}, 1, None),
        ({"gpus": "a100:4"}, 4, "a100"),
        ({"gpus_per_node": "2"}, 2, None),
        ({"sbatch": ["--gpus-per-task=1"]}, 1, None),
        ({"sbatch": ["--gres gpu:2"]}, 2, None),
    ],
)
def test_every_style_of_gpu_request_is_understood(flags, count, model):
    request = Resources.from_flags(**flags).gpu_request()
    assert (request.count, request.model) == (count, model)


@pytest.mark.parametrize("flags", [{}, {"gres": "gpu:0"}, {"gres": "gpu-vram:32g,min-cuda-cc:80"}, {"gpus": "0"}])
def test_other_gres_are_not_gpus(flags):
    assert Resources.from_flags(**flags).gpu_request() is None


@pytest.mark.parametrize(
    ("flags", "style", "expected"),
    [
        ({"gres": "gpu:v100:2,scratch:1"}, "gpus", "--gres=scratch:1 --gpus=v100:2"),
        ({"gpus": "1"}, "gres", "--gres=gpu:1"),
        ({"gres": "gpu:2", "nodes": "2"}, "gpus-per-node", "--nodes=2 --gpus-per-node=2"),
        ({"gres": "gpu:2", "nodes": "2"}, "gpus", "--nodes=2 --gres=gpu:2"),
        ({"gres": "shard:2"}, "gpus", "--gres=shard:2"),
    ],
)
def test_a_request_is_respelt_only_where_it_means_the_same(flags, style, expected):
    assert str(Resources.from_flags(**flags).in_gpu_style(style)) == expected


def test_defaults_give_way_to_options_that_exclude_them():
    defaults = Resources(mem="8G", gres="gpu:1", account="lab")
    assert str(Resources(mem_per_cpu="1G", gpus="2").over(defaults)) == "--account=lab --mem-per-cpu=1G --gpus=2"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"time": "1h"}, "--time: '1h' should look like"),
        ({"mem": "lots"}, "--mem"),
        ({"cpus_per_task": "0"}, "--cpus-per-task"),
        ({"partition": "a\n#SBATCH --x"}, "line break"),
        ({"sbatch": ["exclusive"]}, "long form"),
        ({"sbatch": ["--a=1 --b=2"]}, "one sbatch option"),
        ({"time": "5", "sbatch": ["-t 6"]}, "--time is given twice"),
        ({"mem": "1G", "mem_per_cpu": "1G"}, "exclude each other"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    with pytest.raises(InputError, match=message):
        Resources.from_flags(**flags)


@pytest.mark.parametrize(
    ("time", "expected"),
    [("30", 30), ("1:30", 1.5), ("1:30:00", 90), ("0-06:00", 360), ("2-1", 2940), ("infinite", float("inf"))],
)
def test_times_mean_what_they_do_to_slurm(time, expected):
    assert minutes(time) == expected
