"""Distributes a campaign's runs over processes or a Dask cluster, and yields their outcomes in order."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import lru_cache
from multiprocessing.connection import Connection, wait
from typing import Any

import casadi as ca
import cloudpickle
import loky

from loopwright.campaigns.specification import CampaignSpecification, Outcome
from loopwright.checks import validate_integer
from loopwright.codegen import generate
from loopwright.errors import DesignError, SimulationError

# About a day of one core, for the shortest runs.
MAX_RUN_COUNT = 10**7
# A task of this many SIL steps takes far longer than its transfer to a worker.
_STEPS_PER_TASK = 5000
_MAX_RUNS_PER_TASK = 50
# With more pending tasks than its queue holds, loky cannot shut down cleanly.
_TASKS_PER_WORKER = 2
# CasADi's symbols are not thread-safe, and a Dask worker can have several threads.
_CASADI_LOCK = threading.Lock()


def validate_counts(run_count: int, worker_count: int | None) -> tuple[int, int | None]:
    """Return both as built-in integers, or raise DesignError naming the limit."""
    if worker_count is not None:
        # Each worker takes about 200 MB, and more than a few for each core gain nothing.
        worker_count = validate_integer(worker_count, "workers", max(8, 4 * loky.cpu_count()))
    return validate_integer(run_count, "runs", MAX_RUN_COUNT), worker_count


def validate_client(client: Any, worker_count: int | None) -> None:
    if client is not None and not hasattr(client, "get_executor"):
        raise DesignError(
            f"client must be a distributed.Client, got {type(client).__name__}. Install loopwright[dask], and give "
            "distributed.Client(address)."
        )
    if client is not None and worker_count is not None:
        raise DesignError("A cluster has its own workers. Give either client or workers.")


def evaluate_runs(
    campaign: CampaignSpecification, numbers: range, on: str, step_count: int, worker_count: int | None, client: Any
) -> Generator[Outcome]:
    """Yield the outcomes of the runs `numbers`. `step_count` is a run's expected length, which sizes the tasks."""
    runs_per_task = min(max(1, _STEPS_PER_TASK // step_count), _MAX_RUNS_PER_TASK) if on == "sil" else 1
    task_starts = numbers[::runs_per_task]
    worker_count = min(worker_count or loky.cpu_count(), len(task_starts))
    if not numbers or (client is None and worker_count == 1):
        yield from _evaluate_locally(campaign, numbers, on)
        return
    payload = _serialise_campaign(campaign)
    pending: deque[tuple[range, Future[list[Outcome]]]] = deque()
    with _open_process_pool(worker_count) if client is None else _open_cluster_executor(client) as executor:
        for start in task_starts:
            task_numbers = range(start, min(start + runs_per_task, numbers.stop))
            pending.append((task_numbers, executor.submit(_run_task, payload, task_numbers, on)))
            if client is not None:
                # A cluster can grow.
                worker_count = max(1, len(client.nthreads()))
            while len(pending) > _TASKS_PER_WORKER * worker_count:
                yield from _collect_task(campaign, on, *pending.popleft())
        while pending:
            yield from _collect_task(campaign, on, *pending.popleft())


def _evaluate_locally(campaign: CampaignSpecification, numbers: range, on: str) -> Iterator[Outcome]:
    for number in numbers:
        outcome, _ = campaign.evaluate_run(number, on)
        yield outcome


def _collect_task(
    campaign: CampaignSpecification, on: str, numbers: range, task: Future[list[Outcome]]
) -> Iterator[Outcome]:
    try:
        yield from task.result()
    except Exception as error:
        # An error in a run has a note. Repeating the task here keeps its earlier runs and gives the user's traceback.
        if hasattr(error, "__notes__"):
            yield from _evaluate_locally(campaign, numbers, on)
        raise


@contextmanager
def _open_cluster_executor(client: Any) -> Iterator[Executor]:
    """Yield an executor whose remaining tasks are cancelled on exit."""
    executor = client.get_executor(pure=False)
    try:
        yield executor
    finally:
        executor.shutdown(wait=False)


@contextmanager
def _open_process_pool(worker_count: int) -> Iterator[Executor]:
    """Yield an executor whose processes are killed on exit."""
    # Only this process holds the writing end, so the workers see the pipe close however this process ends.
    pipe_reader, pipe_writer = multiprocessing.Pipe(duplex=False)
    # Unlike the standard library's executor, loky does not run the user's script again in each worker.
    pool = loky.ProcessPoolExecutor(worker_count, initializer=_initialise_worker, initargs=(pipe_reader,))
    try:
        yield pool
    except loky.BrokenProcessPool as error:
        raise SimulationError("A worker was killed, perhaps for lack of memory. Give fewer workers.") from error
    finally:
        with pipe_reader, pipe_writer:
            pool.shutdown(kill_workers=True)


def _initialise_worker(parent_pipe: Connection) -> None:
    # The parent handles Ctrl-C for all of its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()


def _exit_with_parent(parent_pipe: Connection) -> None:
    wait([parent_pipe])
    os._exit(1)


def _serialise_campaign(campaign: CampaignSpecification) -> bytes:
    """Pickle `campaign` with its generated C, so that every worker runs the same code."""
    try:
        with ca.global_pickle_context():
            payload: bytes = cloudpickle.dumps((campaign, generate(campaign.design)))
    except Exception as error:
        raise DesignError(
            f"The campaign cannot be pickled for other processes ({error}). Create such objects inside the scenario "
            "function, or give workers=1."
        ) from error
    return payload


@lru_cache(maxsize=1)
def _deserialise_campaign(payload: bytes) -> CampaignSpecification:
    with ca.global_unpickle_context():
        campaign: CampaignSpecification = pickle.loads(payload)[0]
    return campaign


def _run_task(payload: bytes, numbers: range, on: str) -> list[Outcome]:
    with _CASADI_LOCK:
        return list(_evaluate_locally(_deserialise_campaign(payload), numbers, on))
