"""Write the grids behind the fair protocol. A test checks that each paper's `FAIR` holds their best values."""

import pandas as pd

from windlib.data.write import write_table
from windlib.runtime.files import REFERENCE
from windlib.studies.papers import PAPERS
from windlib.studies.reference import import_robustness

if __name__ == "__main__":
    modules = {paper: import_robustness(paper) for paper in PAPERS}
    grids = {paper: module.tune_hyperparameters() for paper, module in modules.items() if module}
    table = pd.concat(grids, names=["paper", None]).reset_index("paper").reset_index(drop=True)
    write_table(table.round(4), REFERENCE / "tuning.csv")
