"""TVM tuned: MetaSchedule's evolutionary search for RTVM_TVM_BUDGET seconds, channels-last, with packed weights.

Install: pip install apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post0 onnx xgboost cloudpickle psutil tornado
"""

from __future__ import annotations

import functools
import importlib.util
import os
import time
from typing import Any

import tvm
import tvm_peer
from job import Job, Loader, MissingError, UnsupportedError
from tvm import relax
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.builder import local_builder
from tvm.support.popen_pool import PopenPoolExecutor, StatusKind

DEFAULT_BUDGET = 300
OUT_OF_TIME = "the budget is spent"
# A worker leaks memory, so it does not last for ever.
BUILD_SECONDS, BUILDS_A_WORKER = 90, 500
# MetaSchedule's own rounds take minutes a task, so a short budget would leave most tasks with no schedule at all.
# They are scaled to the seconds that each task may have.
SECONDS_A_TRIAL, MOST_TRIALS_A_ROUND, CANDIDATES_A_TRIAL = 3, 64, 8


def _builder(seconds: int, workers: int) -> Any:
    """Ends the search, which counts trials and has no clock. The budget starts with the first candidates."""
    # MetaSchedule's own starts new workers for each round, and each takes half a minute to import intrinsics.
    pool = PopenPoolExecutor(max_workers=workers, timeout=BUILD_SECONDS, maximum_process_uses=BUILDS_A_WORKER)
    started = functools.cache(time.monotonic)

    def library(candidate: tuple[Any, Any]) -> Any:
        kernel, target = candidate
        kernel = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(kernel)
        return local_builder.default_export(tvm.driver.build(kernel, target=target))

    @derived_object
    class Builder(ms.builder.PyBuilder):  # type: ignore[misc]
        def build(self, inputs: list[Any]) -> list[Any]:
            if time.monotonic() > started() + seconds:
                raise RuntimeError(OUT_OF_TIME)
            results = pool.map_with_error_catching(library, [(each.mod, each.target) for each in inputs])
            paths = [each.value if each.status == StatusKind.COMPLETE else None for each in results]
            return [ms.builder.BuilderResult(path, None if path else "the build failed") for path in paths]

    return Builder()


def _search(module: Any, target: Any, logs: str, seconds: int, threads: int) -> tuple[Any, str]:
    builder, database = _builder(seconds, threads), ms.database.MemoryDatabase()
    tasks = ms.relax_integration.extract_tasks(module, target)
    tasks = sorted(tasks, key=lambda task: -task.weight * tvm.s_tir.analysis.estimate_tir_flops(task.dispatched[0]))
    trials = min(MOST_TRIALS_A_ROUND, max(2, seconds // len(tasks) // SECONDS_A_TRIAL))
    search = ms.search_strategy.EvolutionarySearch(
        population_size=CANDIDATES_A_TRIAL * trials, init_min_unmeasured=trials
    )
    contexts, weights = ms.relax_integration.extracted_tasks_to_tune_contexts(
        tasks, logs, strategy=search, num_threads=threads, seed=1
    )
    scheduler = ms.task_scheduler.GradientBased()
    try:
        parts = {"builder": builder, "database": database, "task_scheduler": scheduler}
        counts = {"max_trials_global": 1 << 30, "num_trials_per_iter": trials}
        ms.tune_tasks(tasks=contexts, task_weights=weights, work_dir=logs, **parts, **counts)
    except RuntimeError as error:
        if OUT_OF_TIME not in str(error):
            raise
    # Measurements reach the database only when their task is next looked at.
    for index in range(len(tasks)):
        scheduler.touch_task(index)
    tuned = sum(database.query_tuning_record(task.dispatched[0], target, "main") is not None for task in tasks)
    return database, f"MetaSchedule for {seconds} s: {len(database)} trials, {tuned} of {len(tasks)} tasks tuned"


def _tune(job: Job, seconds: int, module: Any, target: Any) -> tuple[Any, str]:
    passes, on_cpu = relax.transform, job.device != "cuda"
    module = passes.AttachAttrLayoutFreeBuffers()(module) if on_cpu else module
    database, words = _search(module, target, str(job.folder / "tvm-logs"), seconds, job.threads)
    with database:
        module = passes.MetaScheduleApplyDatabase()(module)
    if on_cpu:
        module = passes.FoldConstant()(passes.SplitLayoutRewritePreproc()(module))
    return module, words + ", packed weights" * on_cpu


def prepare(job: Job) -> list[Loader]:
    budget = os.environ.get("RTVM_TVM_BUDGET") or str(DEFAULT_BUDGET)
    if not (budget.isdecimal() and int(budget) > 0):
        raise UnsupportedError(f"RTVM_TVM_BUDGET is '{budget}', and must be a whole number of seconds, such as 300")
    if importlib.util.find_spec("xgboost") is None:
        raise MissingError("TVM's cost model needs xgboost")
    return [tvm_peer.compiled(job, int(budget), functools.partial(_tune, job, int(budget)), channels_last=True)]
