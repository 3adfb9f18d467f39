"""Real worker processes, on loopback."""

import re
import signal
import subprocess
import urllib.request

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, get_task_stream

import segdask
from tests.tools import COMMAND, contents, go_on, have_ended, holding, markers, running, wait_until


@pytest.fixture(scope="module")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_training_on_the_current_client_gives_the_same_model_under_our_stages_names(
    cluster, scenes, default_model_path
):
    with Client(cluster), get_task_stream() as stream:
        model = segdask.train(segdask.open(scenes / "train"))
    assert model.packed == default_model_path.read_bytes()
    names = " ".join(str(task["key"]) for task in stream.data)
    assert all(name in names for name in ("sample-", "kmeans-sum", "describe-", "fit-"))
    assert len({task["worker"] for task in stream.data}) == 2


def test_a_users_function_reaches_the_workers(cluster, many):
    with Client(cluster):
        means = segdask.open(many).map(lambda image: image.mean((0, 1))).compute()
    assert np.allclose(means["250"], segdask.pipelines.scenes.draw_scene(250)[0].mean((0, 1)))


def test_the_scheduler_sees_a_reduction_as_a_tree_over_the_shards(cluster, many):
    class Edges(SchedulerPlugin):
        def __init__(self):
            self.names = set()

        def transition(self, key, start, finish, *arguments, **options):
            task = cluster.scheduler.tasks.get(key)
            for needed in task.dependencies if task else ():
                self.names.add((needed.prefix.name, task.prefix.name))

    edges = Edges()
    cluster.scheduler.add_plugin(edges, name="edges")
    with Client(cluster):
        assert segdask.evaluate(many.parent, many.parent).mean_iou == 100
    cluster.scheduler.remove_plugin("edges")
    assert ("evaluate", "evaluate-combine") in edges.names


def test_a_bag_of_a_collection_runs_on_the_users_client(cluster, many, model_path):
    masks = segdask.predict(model_path, many)
    with Client(cluster):
        bag = masks.to_bag()
        assert not markers()
        n_pixels = bag.map(lambda pair: pair[1].size).sum().compute()
        assert n_pixels == sum(mask.size for mask in masks.compute().values())
    assert masks.summary.n_reused == 160
    assert bag.npartitions == len(markers())


def test_a_joined_scheduler_gives_the_same_masks(cluster, cli, model_path, many, undisturbed):
    cli("predict", model_path, many, "-o", "out", "--scheduler", cluster.scheduler_address)
    assert contents("out") == undisturbed


def test_two_workers_give_the_same_masks_and_listen_on_loopback_only(model_path, many, undisturbed):
    command = [*COMMAND, "predict", model_path, many, "-o", "out", "--workers", "2"]
    with running(*command, stderr=subprocess.PIPE, text=True, env=holding("predict", 2)) as process:
        address = re.fullmatch(
            r"Dashboard: (http://127\.0\.0\.1:\d+/status)\n", process.stderr.readline()
        )[1]
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        hosts = [
            c.laddr.ip
            for member in family
            for c in member.net_connections()
            if c.status == "LISTEN"
        ]
        assert (
            b"Dask"
            in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read()
        )
        go_on()
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == 0
    assert len(hosts) >= 6
    assert set(hosts) == {"127.0.0.1"}
    assert contents("out") == undisturbed


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_run_redoes_only_its_unfinished_shards(
    cli, model_path, many, undisturbed, workers
):
    arguments = ["predict", model_path, many, "-o", "out", "--workers", str(workers)]

    with running(*COMMAND, *arguments, env=holding("predict", 2)) as process:
        wait_until(lambda: len(markers()) >= 2)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: have_ended(children))
    finished = markers()
    assert "unfinished" in cli("evaluate", "out", many.parent, status=1).err

    reused = int(re.search(r"\((\d+) from earlier runs", cli(*arguments[:-1], 1).out)[1])
    assert reused == sum(
        len(segdask.store.shards.StoredShard.open(str(path.parent.resolve())).names)
        for path in finished
    )
    assert reused < 160
    assert finished.items() <= markers().items()
    assert contents("out") == undisturbed
