"""An Optuna search that asks for a new trial whenever one ends. The study stays here, and needs no database."""

from concurrent.futures import FIRST_COMPLETED, Future, wait

import optuna

import sapwood

TRIALS, AT_ONCE = 60, 4


def loss(x: float, targets: list[float]) -> float:
    return sum((x - target) ** 2 for target in targets)


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1))
running: dict[Future[float], optuna.Trial] = {}

with sapwood.Executor() as pool:
    targets = pool.put([1.0, 2.0, 3.0])
    while running or len(study.trials) < TRIALS:
        while len(running) < AT_ONCE and len(study.trials) < TRIALS:
            trial = study.ask()
            running[pool.submit(loss, trial.suggest_float("x", -5, 5), targets)] = trial
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            study.tell(running.pop(future), future.result())
print(f"best x: {study.best_params['x']:.0f}")
