"""Score simulated tables against the real IV tables, beside a Gaussian copula."""

from functools import partial
from pathlib import Path

import pandas as pd

from experiments.declared.real import all_questions
from experiments.runner import argument_parser, run_grid, write_table
from experiments.simulation.studies import TUNED_ON, false_alarms, real_table


def targets(tables: pd.DataFrame) -> pd.DataFrame:
    """How many tables meet each target, under the table model and under the copula."""
    counts = {}
    for method, prefix in {"table model": "", "copula": "copula_"}.items():
        own = tables.rename(columns={name: name.removeprefix(prefix) for name in tables})
        own = own.loc[:, tables.columns.str.startswith(prefix)]
        met = {
            "tables": own["impossible"].notna(),
            "no impossible value": own["impossible"] == 0,
            "zeros within 3 points": own["zeros"] <= 0.03,
            "nine in ten correlations within 0.08": own["correlations"] >= 0.9,
        }
        met |= {
            f"{k} within 1 SE": own[k].abs() <= 1 for k in ("effect", "2sls", "2sls_to_fit", "ols")
        }
        counts[method] = pd.DataFrame(met).sum()
        counts[f"{method}, not tuned on"] = pd.DataFrame(met)[~tables["tuned"]].sum()
    return pd.DataFrame(counts)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    parser.add_argument("--seeds", type=int, default=10, help="tables for the false alarms")
    arguments = parser.parse_args()
    folder = arguments.runs / "simulation"
    run = partial(run_grid, processes=arguments.jobs, scheduler=arguments.scheduler)

    jobs = [{"name": name} for name in all_questions(arguments.data)]
    tables = run(partial(real_table, data=arguments.data), jobs, folder / "real").set_index("name")
    tables.insert(0, "tuned", tables.index.isin(TUNED_ON))
    write_table(tables, arguments.results / "simulation", "tables")
    write_table(targets(tables), arguments.results / "simulation", "targets")
    alarms = run(
        false_alarms, [{"seed": seed} for seed in range(arguments.seeds)], folder / "checks"
    )
    write_table(
        alarms.set_index("seed").agg(["mean", "sem"]), arguments.results / "simulation", "checks"
    )


if __name__ == "__main__":
    main()
